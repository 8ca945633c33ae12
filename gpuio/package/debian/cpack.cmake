# `cpack` in the build tree makes one .deb, for the distribution on which it was built.
set(CPACK_GENERATOR DEB)
set(CPACK_VERBATIM_VARIABLES ON)
set(CPACK_STRIP_FILES ON)
set(CPACK_PACKAGE_CONTACT
    "Gpuiofs maintainers <maintainers@users.noreply.gpuiofs.example>")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY ${summary})
set(CPACK_PACKAGE_DESCRIPTION
"gpuiofs overlays a directory. Ordinary programs use it as before, and its
daemon fills HIP and CUDA buffers from its files.

This package has the daemon, the command, the library with its headers, hooks
for unchanged programs, and drop-in hipFile and cuFile libraries. GPU runtimes
are found at run time.")
set(CPACK_PRE_BUILD_SCRIPTS ${CMAKE_CURRENT_LIST_DIR}/finish.cmake)

set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION utils)
# For fusermount3. dpkg-shlibdeps adds the libraries.
set(CPACK_DEBIAN_PACKAGE_DEPENDS "fuse3 (>= 3.14)")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
# CPack's own shlibs file would also claim the vendors' sonames for the drop-ins.
file(CONFIGURE OUTPUT shlibs CONTENT "libgpuiofs 0 gpuiofs (>= ${PROJECT_VERSION})\n")
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_BINARY_DIR}/shlibs
    ${CMAKE_CURRENT_LIST_DIR}/prerm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)

include(CPack)
