# Run while the package is staged. Debian wants these two compressed, with no time stamp.
set(share $ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/share)
file(GLOB plain_files ${share}/man/man1/*.1 ${share}/doc/perigee/changelog)
execute_process(COMMAND gzip --best --no-name --force ${plain_files} RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "gzip failed on ${plain_files}: ${status}")
endif()
