include(${PROJECT_SOURCE_DIR}/tests/doubles/vendor.cmake)

if(VENDOR_CUDA_INCLUDE)
  file(GLOB sources CONFIGURE_DEPENDS worker/*.c)
  add_executable(gpu-bench-worker ${sources})
  set_target_properties(gpu-bench-worker PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  target_include_directories(gpu-bench-worker SYSTEM PRIVATE ${VENDOR_CUDA_INCLUDE})
  target_link_libraries(gpu-bench-worker PRIVATE gpuiofs PkgConfig::JSON PkgConfig::URING
                        Threads::Threads ${CMAKE_DL_LIBS})
endif()

add_subdirectory(overhead)

include(posix.cmake OPTIONAL)
if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/posix/CMakeLists.txt)
  add_subdirectory(posix)
endif()
