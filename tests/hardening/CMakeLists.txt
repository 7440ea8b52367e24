# Sanitizer and debug builds are not fortified.
if(NOT PERIGEE_SANITIZE AND CMAKE_BUILD_TYPE MATCHES "^(Release|RelWithDebInfo|MinSizeRel)$")
  add_test(NAME hardening COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check.sh $<TARGET_FILE:perigee>)
  add_test(NAME hardening_check
    COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check_test.sh ${CMAKE_C_COMPILER})
endif()
