cmake_minimum_required(VERSION 3.18)
project(perigee VERSION 0.1.0 LANGUAGES C)

option(PERIGEE_WERROR "Treat compiler warnings as errors" OFF)
option(PERIGEE_LTO "Optimise at link time, with GCC" ON)
option(PERIGEE_TESTS "Build the C unit tests" OFF)
option(PERIGEE_BENCH "Build the benchmark's engine and client" OFF)
option(PERIGEE_FUZZ "Build the fuzz targets" OFF)
set(PERIGEE_SANITIZE "" CACHE STRING "Sanitizers to build with, such as address,undefined")

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(PERIGEE_SANITIZE)
  add_compile_options(-fsanitize=${PERIGEE_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PERIGEE_SANITIZE})
  add_compile_definitions(PG_SANITIZED)
endif()

include(cmake/hardening.cmake)
include(cmake/dependencies.cmake)
include(cmake/embed.cmake)

add_library(perigee_flags INTERFACE)
target_compile_definitions(perigee_flags INTERFACE _GNU_SOURCE)
# Lua errors unwind through C frames, which therefore need unwind tables.
target_compile_options(perigee_flags INTERFACE
  -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 -Wvla -funwind-tables
  $<$<BOOL:${PERIGEE_WERROR}>:-Werror>)

file(GLOB core_sources CONFIGURE_DEPENDS core/*/*.c)
perigee_embed(embedded_source)
perigee_list_bindings()

add_library(perigee_core STATIC ${core_sources} ${embedded_source})
target_include_directories(perigee_core PUBLIC core ${PROJECT_BINARY_DIR}/generated)
target_compile_definitions(perigee_core PRIVATE PG_VERSION="${PROJECT_VERSION}")
target_link_libraries(perigee_core PUBLIC perigee_flags perigee_dependencies)

add_executable(perigee core/main.c)
target_link_libraries(perigee PRIVATE ${allocator} perigee_core)

# Link-time optimisation for the router alone. The objects keep their plain code too, so the test
# programs link quickly.
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT PERIGEE_SANITIZE AND PERIGEE_LTO)
  target_compile_options(perigee_core PRIVATE -flto -ffat-lto-objects -fno-plt)
  target_link_options(perigee_core INTERFACE
    $<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:NAME>,perigee>>:-fno-lto>)
  target_link_options(perigee PRIVATE -flto=auto)
endif()

include(cmake/install.cmake)
include(cmake/package.cmake)

if(PERIGEE_TESTS)
  enable_testing()
  add_subdirectory(tests/unit)
  add_subdirectory(tests/hardening)
endif()

if(PERIGEE_FUZZ)
  add_subdirectory(tests/fuzz)
endif()

if(PERIGEE_BENCH)
  add_subdirectory(bench)
endif()
