include(${PROJECT_SOURCE_DIR}/tests/doubles/vendor.cmake)

add_library(bench_runtime STATIC runtime.c)
target_link_libraries(bench_runtime PRIVATE device)

file(GLOB sources CONFIGURE_DEPENDS worker/*.c)
add_executable(gpu-bench-worker ${sources})
set_target_properties(gpu-bench-worker PROPERTIES
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
target_link_libraries(gpu-bench-worker PRIVATE gpuiofs bench_runtime PkgConfig::JSON
                      PkgConfig::URING Threads::Threads ${CMAKE_DL_LIBS})

if(VENDOR_CUDA_INCLUDE AND VENDOR_HIP7_INCLUDE)
  add_library(abi_bench OBJECT abi.c)
  target_include_directories(abi_bench SYSTEM PRIVATE ${VENDOR_CUDA_INCLUDE} ${VENDOR_HIP7_INCLUDE})
  target_compile_definitions(abi_bench PRIVATE WITH_VENDOR __HIP_PLATFORM_AMD__)
endif()

add_subdirectory(overhead)
add_subdirectory(posix)
