file(GLOB sources CONFIGURE_DEPENDS *.c)
add_library(protocol STATIC ${sources})
target_link_libraries(protocol PUBLIC util)
