# The Debian package: all that install.cmake installs, and the component `debian`, which
# `cmake --install` leaves out.
set(debian_dir ${PROJECT_SOURCE_DIR}/packaging/debian)
set(debian_only COMPONENT debian EXCLUDE_FROM_ALL)
set(CPACK_PACKAGE_CONTACT "Perigee maintainers <maintainers@perigee.invalid>"
  CACHE STRING "The Debian package's maintainer")

string(TIMESTAMP package_date "%a, %d %b %Y %H:%M:%S +0000" UTC)
configure_file(${debian_dir}/changelog.in generated/changelog @ONLY)

install(FILES packaging/perigee.yaml DESTINATION /etc/perigee ${debian_only})
install(DIRECTORY DESTINATION /etc/perigee/scripts ${debian_only})
install(FILES ${debian_dir}/copyright ${PROJECT_BINARY_DIR}/generated/changelog
  DESTINATION share/doc/perigee ${debian_only})
install(SCRIPT ${debian_dir}/compress.cmake ${debian_only})

set(CPACK_GENERATOR DEB)
set(CPACK_INSTALL_CMAKE_PROJECTS
  ${PROJECT_BINARY_DIR} perigee Unspecified / ${PROJECT_BINARY_DIR} perigee debian /)
# With DESTDIR the install scripts see the real prefix, which the unit needs.
set(CPACK_SET_DESTDIR ON)
set(CPACK_INSTALL_PREFIX /usr)
set(CPACK_STRIP_FILES ON)
# Whatever the builder's umask is.
set(CPACK_INSTALL_DEFAULT_DIRECTORY_PERMISSIONS
  OWNER_READ OWNER_WRITE OWNER_EXECUTE GROUP_READ GROUP_EXECUTE WORLD_READ WORLD_EXECUTE)

set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "router for LLM inference fleets, scripted in Lua")
set(CPACK_DEBIAN_PACKAGE_DESCRIPTION
"Perigee spreads requests over vLLM, SGLang, TensorRT-LLM and llama.cpp
engines. Its routing policies are Lua files that reload while traffic flows.
It takes the flags and routes of the vLLM production-stack router.")
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION net)
# dpkg-shlibdeps finds the libraries in the binary, and allows either of Debian's two LuaJITs.
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "adduser, ca-certificates")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS lua-busted)
set(CPACK_DEBIAN_PACKAGE_CONTROL_EXTRA
  ${debian_dir}/conffiles ${debian_dir}/postinst ${debian_dir}/prerm ${debian_dir}/postrm)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
include(CPack)
