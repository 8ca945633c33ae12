file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(preload MODULE ${sources})
target_link_libraries(preload PRIVATE gpuiofs device util)
target_link_options(preload PRIVATE
  LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map,-Bsymbolic,-z,nodelete)
set_target_properties(preload PROPERTIES
  OUTPUT_NAME gpuiofs-preload
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/gpuiofs
  INSTALL_RPATH "$ORIGIN/.."
  LINK_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
# dlsym() depends on a tail call, and the sanitizers call it before they have started.
set_source_files_properties(dlsym.c next_dlsym.c PROPERTIES
  COMPILE_OPTIONS "-O2;-fno-sanitize=all")
install(TARGETS preload DESTINATION lib/gpuiofs)

add_subdirectory(python)
