# Hardens every target that is defined after this file. tests/hardening/check.sh reads the result.
include(CheckCCompilerFlag)
include(CheckSymbolExists)

# CMake's own property would build the static libraries with -fPIC, which is slower.
add_compile_options(-fPIE -fstack-protector-strong)
add_link_options($<$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>:-pie>
                 LINKER:-z,relro,-z,now,-z,noexecstack)

# Clang lacks it for some processors.
check_c_compiler_flag("-Werror -fstack-clash-protection" HAVE_STACK_CLASH_PROTECTION)
if(HAVE_STACK_CLASH_PROTECTION)
  add_compile_options(-fstack-clash-protection)
endif()

# Fortified calls need the optimiser, and would bypass the sanitizers' own checks. A level that the
# compiler or a packager has set stays.
set(CMAKE_REQUIRED_FLAGS -O2)
check_symbol_exists(_FORTIFY_SOURCE "" HAVE_FORTIFY_LEVEL)
unset(CMAKE_REQUIRED_FLAGS)
if(NOT PERIGEE_SANITIZE AND NOT HAVE_FORTIFY_LEVEL)
  add_compile_definitions($<$<CONFIG:Release,RelWithDebInfo,MinSizeRel>:_FORTIFY_SOURCE=2>)
endif()
