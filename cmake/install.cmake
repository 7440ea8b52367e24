# What `cmake --install` puts under the prefix. It writes nothing to /etc, so it never replaces a
# user's configuration.
include(GNUInstallDirs)

install(TARGETS perigee)
install(FILES README.md DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY docs DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(DIRECTORY examples/ DESTINATION ${CMAKE_INSTALL_DATADIR}/perigee/examples
  PATTERN "*.sh" EXCLUDE)
install(FILES packaging/perigee.yaml DESTINATION ${CMAKE_INSTALL_DATADIR}/perigee)

# `--prefix` is known only while installing, so the unit is filled in then.
set(unit ${PROJECT_BINARY_DIR}/generated/perigee.service)
install(CODE "
  get_filename_component(BINDIR [[${CMAKE_INSTALL_BINDIR}]] ABSOLUTE
    BASE_DIR \"\${CMAKE_INSTALL_PREFIX}/\")
  configure_file([[${PROJECT_SOURCE_DIR}/packaging/perigee.service.in]] [[${unit}]] @ONLY)")
install(FILES ${unit} DESTINATION lib/systemd/system)

# The binary writes its own manual, which a binary for another processor cannot do here.
if(NOT CMAKE_CROSSCOMPILING)
  set(manual ${PROJECT_BINARY_DIR}/generated/perigee.1)
  add_custom_command(OUTPUT ${manual}
    COMMAND perigee lua ${PROJECT_SOURCE_DIR}/packaging/manual.lua ${manual}
    DEPENDS perigee packaging/manual.lua
    COMMENT "Writing the manual page"
    VERBATIM)
  add_custom_target(manual ALL DEPENDS ${manual})
  install(FILES ${manual} DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
endif()
