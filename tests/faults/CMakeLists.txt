add_library(fail-calloc MODULE fail-calloc.c)
set_target_properties(fail-calloc PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)
