file(GLOB_RECURSE sources CONFIGURE_DEPENDS commands/*.c common/*.c)
add_executable(gpuiofs-command ${sources})
set_target_properties(gpuiofs-command PROPERTIES OUTPUT_NAME gpuiofs)
target_link_libraries(gpuiofs-command PRIVATE gpuiofs device util PkgConfig::JSON)
install(TARGETS gpuiofs-command DESTINATION bin)

install(FILES gpuiofs.bash DESTINATION share/bash-completion/completions RENAME gpuiofs)
install(FILES ${PROJECT_SOURCE_DIR}/docs/man/gpuiofs.1 DESTINATION share/man/man1)

include(system.cmake)
