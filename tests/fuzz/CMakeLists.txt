# Each NAME_fuzz.c is a libFuzzer program; tests/fuzz.sh builds and runs them. Other compilers than
# Clang only compile the sources, which is enough for the linter.
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson>=2.14)

add_library(fuzz_flags INTERFACE)
target_include_directories(fuzz_flags INTERFACE ${PROJECT_SOURCE_DIR}/core
  ${PROJECT_BINARY_DIR}/generated)
target_link_libraries(fuzz_flags INTERFACE perigee_flags perigee_dependencies PkgConfig::jansson)

file(GLOB sources CONFIGURE_DEPENDS *.c)
if(NOT CMAKE_C_COMPILER_ID STREQUAL "Clang")
  add_library(fuzz_sources OBJECT ${sources})
  target_link_libraries(fuzz_sources PRIVATE fuzz_flags)
  return()
endif()

set(patterns json/* ledger/* precise/* prefix/* util/* proxy/relay replica/outbox
  http/body http/headers http/keys http/limits http/multipart http/parser http/request
  http/request_reader http/sse script/bind script/bind_replica script/lua_json*
  stats/exposition stats/merge stats/page* stats/registry store/dict store/limiter store/table)
list(TRANSFORM patterns REPLACE ".+" "${PROJECT_SOURCE_DIR}/core/\\0.c")
file(GLOB fuzzed_sources CONFIGURE_DEPENDS ${patterns})
add_library(fuzzed_core STATIC ${fuzzed_sources})
target_link_libraries(fuzzed_core PUBLIC fuzz_flags)
# The oracles' branches do not guide the search, nor does the stack's depth, which is partly random.
set(guidance -fsanitize=fuzzer-no-link -fno-sanitize-coverage=stack-depth
  -fsanitize-coverage-ignorelist=${CMAKE_CURRENT_SOURCE_DIR}/unguided.txt)
target_compile_options(fuzzed_core PRIVATE ${guidance})
if(TARGET perigee_llhttp)
  target_compile_options(perigee_llhttp PRIVATE ${guidance})
endif()

set(oracle_sources ${sources})
list(FILTER oracle_sources EXCLUDE REGEX "_fuzz\\.c$")
add_library(fuzz_oracles STATIC ${oracle_sources})
target_link_libraries(fuzz_oracles PUBLIC fuzzed_core)

list(FILTER sources INCLUDE REGEX "_fuzz\\.c$")
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE fuzz_oracles)
  target_link_options(${name} PRIVATE -fsanitize=fuzzer)
endforeach()
