file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(cache STATIC ${sources})
target_link_libraries(cache PUBLIC device util)
