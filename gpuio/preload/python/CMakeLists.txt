# lib/gpuiofs/site, which `gpuiofs run` puts on PYTHONPATH. The hooks carry a copy of the gpuiofs
# package inside their own, where it cannot be mistaken for one that the program has installed.
set(site lib/gpuiofs/site)
set(copies)

function(add_modules from to)
  foreach(module IN LISTS ARGN)
    set(copy ${PROJECT_BINARY_DIR}/${to}/${module})
    add_custom_command(OUTPUT ${copy} DEPENDS ${from}/${module} VERBATIM
                       COMMAND ${CMAKE_COMMAND} -E copy ${from}/${module} ${copy})
    get_filename_component(directory ${to}/${module} DIRECTORY)
    install(FILES ${from}/${module} DESTINATION ${directory})
    list(APPEND copies ${copy})
  endforeach()
  set(copies ${copies} PARENT_SCOPE)
endfunction()

file(GLOB hooks CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.py _gpuiofs_hooks/*.py)
add_modules(${CMAKE_CURRENT_SOURCE_DIR} ${site} ${hooks})

set(python ${PROJECT_SOURCE_DIR}/gpuio/python)
file(GLOB_RECURSE package CONFIGURE_DEPENDS RELATIVE ${python} ${python}/gpuiofs/*.py)
add_modules(${python} ${site}/_gpuiofs_hooks ${package})

add_custom_target(gpuiofs-site ALL DEPENDS ${copies})
