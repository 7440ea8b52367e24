# Finds the system libraries and gathers them in the target perigee_dependencies.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(OpenSSL 1.1.1 REQUIRED)
pkg_check_modules(system REQUIRED IMPORTED_TARGET libuv luajit libcurl libxxhash yaml-0.1 libzmq>=4.3
  sqlite3>=3.35
  hiredis>=0.14)
# Version 6 renamed it.
pkg_search_module(msgpack REQUIRED IMPORTED_TARGET msgpack-c msgpack)

# Distributions install lua-cjson as a library, LuaRocks as a module. Either links.
find_library(CJSON_LIBRARY NAMES lua5.1-cjson cjson.so PATH_SUFFIXES lua/5.1 REQUIRED)

# llhttp: the system library, else the C sources in Debian's node-llhttp, else a pinned release.
pkg_check_modules(llhttp QUIET IMPORTED_TARGET libllhttp>=8.1)
if(llhttp_FOUND)
  set(llhttp_target PkgConfig::llhttp)
else()
  if(EXISTS /usr/share/llhttp/llhttp.c)
    set(llhttp_sources /usr/share/llhttp)
    set(llhttp_headers /usr/share/include/llhttp)
  else()
    include(FetchContent)
    FetchContent_Declare(llhttp
      GIT_REPOSITORY https://github.com/nodejs/llhttp.git
      GIT_TAG release/v9.2.1
      GIT_SHALLOW ON
      SOURCE_SUBDIR sources-only)
    FetchContent_MakeAvailable(llhttp)
    set(llhttp_sources ${llhttp_SOURCE_DIR}/src)
    set(llhttp_headers ${llhttp_SOURCE_DIR}/include)
  endif()
  add_library(perigee_llhttp STATIC
    ${llhttp_sources}/llhttp.c ${llhttp_sources}/api.c ${llhttp_sources}/http.c)
  target_include_directories(perigee_llhttp SYSTEM PUBLIC ${llhttp_headers})
  # llhttp 8 checks line endings only in strict mode; 9 always does.
  target_compile_definitions(perigee_llhttp PUBLIC LLHTTP_STRICT_MODE=1)
  set(llhttp_target perigee_llhttp)
endif()

add_library(perigee_dependencies INTERFACE)
target_link_libraries(perigee_dependencies INTERFACE
  ${llhttp_target} ${CJSON_LIBRARY} PkgConfig::system PkgConfig::msgpack OpenSSL::SSL
  Threads::Threads m rt)

# A busy turn of the loop frees more small blocks than glibc caches, which costs 4% of a request.
# The sanitizers bring their own allocator.
find_library(MIMALLOC_LIBRARY mimalloc)
if(MIMALLOC_LIBRARY AND NOT PERIGEE_SANITIZE)
  set(allocator -Wl,--push-state,--no-as-needed ${MIMALLOC_LIBRARY} -Wl,--pop-state)
endif()
