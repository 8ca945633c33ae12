# With no run path, each gets whichever runtime the machine or the test provides.
function(add_threads runtime library)
  add_executable(threads-${runtime} threads.c)
  target_link_libraries(threads-${runtime} PRIVATE ${library} Threads::Threads)
  set_target_properties(threads-${runtime} PROPERTIES SKIP_BUILD_RPATH ON
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/preload)
endfunction()

add_threads(cuda double_cuda)
add_threads(hip double_hip7)
target_compile_definitions(threads-hip PRIVATE USE_HIP)
