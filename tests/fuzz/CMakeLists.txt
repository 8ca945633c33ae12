# libFuzzer comes with Clang. Other builds only compile the targets, so that they cannot rot.
set(under_test gpuio/protocol/decode.c fs/options.c gpuio/engine/list.c gpuio/util/error.c
    gpuio/util/packet.c gpuio/util/quantity.c)
set(targets ioctl reply options)
add_compile_definitions(FUSE_USE_VERSION=312)
include_directories(SYSTEM ${FUSE_INCLUDE_DIRS})

if(NOT GPUIOFS_SANITIZE MATCHES fuzzer-no-link)
  list(TRANSFORM targets APPEND .c)
  add_library(fuzz_targets OBJECT fuzz.c ${targets})
  return()
endif()

list(TRANSFORM under_test PREPEND ${PROJECT_SOURCE_DIR}/)
add_library(fuzzed OBJECT fuzz.c ${under_test})
add_custom_target(fuzzers)
foreach(target IN LISTS targets)
  add_executable(fuzz-${target} ${target}.c)
  target_link_libraries(fuzz-${target} PRIVATE fuzzed -fsanitize=fuzzer)
  set_target_properties(fuzz-${target} PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
  add_dependencies(fuzzers fuzz-${target})
endforeach()
