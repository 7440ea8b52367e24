# shellcheck shell=bash
# Helpers for the project's bash scripts. Source this file; it only defines things.

REPO_ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

say() {
  printf '==> %s\n' "$*" >&2
}

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null 2>&1
}

# wait_until SECONDS COMMAND [ARG...]: repeats COMMAND until it succeeds. Returns 1 at the deadline.
wait_until() {
  local deadline=$((SECONDS + $1))
  shift
  until "$@"; do
    ((SECONDS <= deadline)) || return 1
    sleep 0.05
  done
}

package_installed() {
  [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]
}

# Debian's two builds of LuaJIT conflict, so keep the one that is there. Otherwise take OpenResty's,
# which nginx's Lua module (a benchmark peer) needs.
if package_installed libluajit-5.1-dev; then
  LUAJIT_PACKAGE=luajit LUAJIT_DEV_PACKAGE=libluajit-5.1-dev
else
  LUAJIT_PACKAGE=luajit2 LUAJIT_DEV_PACKAGE=libluajit2-5.1-dev
fi

# shellcheck disable=SC2034  # read by the scripts that source this file
BUILD_PACKAGES=(
  gcc libc6-dev cmake make ninja-build pkgconf libuv1-dev "$LUAJIT_DEV_PACKAGE" lua-cjson-dev
  node-llhttp libcurl4-openssl-dev libssl-dev libxxhash-dev libmimalloc-dev libyaml-dev libzmq3-dev
  libmsgpack-dev libhiredis-dev libsqlite3-dev
)

# What CPack needs to work out a .deb's dependencies.
# shellcheck disable=SC2034
DEB_PACKAGES=(dpkg-dev file)

# Without dpkg: whether the program or library of a Debian package is here. A package that is not
# named below passes, and whatever needs it reports it.
package_usable() {
  case $1 in
    gcc) have cc ;;
    pkgconf) have pkg-config ;;
    libuv1-dev) pkg-config --exists libuv ;;
    "$LUAJIT_DEV_PACKAGE") pkg-config --exists luajit ;;
    libcurl4-openssl-dev) pkg-config --exists libcurl ;;
    libssl-dev) pkg-config --exists openssl ;;
    libxxhash-dev) pkg-config --exists libxxhash ;;
    libyaml-dev) pkg-config --exists yaml-0.1 ;;
    libhiredis-dev) pkg-config --exists hiredis ;;
    libzmq3-dev) pkg-config --exists libzmq ;;
    libmsgpack-dev) pkg-config --exists msgpack-c || pkg-config --exists msgpack ;;
    libsqlite3-dev) pkg-config --exists sqlite3 ;;
    "$LUAJIT_PACKAGE") have luajit ;;
    lua-busted | lua-luv | lua-cjson) luajit -e "require('${1#lua-}')" ;;
    lua-check) have luacheck ;;
    xz-utils) have xz ;;
    prometheus) have prometheus && have promtool ;;
    chromium) have chromium ;;
    cmake | curl | redis-server | strace | git | openssl | python3 | nginx | haproxy | wrk | shellcheck | clang-*) have "$1" ;;
  esac 2>/dev/null
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Debian starts a server when it installs one. We want the programs, not the services.
install_without_services() (
  local policy=/usr/sbin/policy-rc.d package output servers=()
  for package in "$@"; do
    case $package in nginx | haproxy | prometheus | redis-server) servers+=("$package") ;; esac
  done
  if ((${#servers[@]})) && [[ ! -e $policy ]]; then
    trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy" || exit
  fi
  # Quiet unless it fails: debconf's notes, and the refusals to start a server, read like errors.
  if ! output=$(as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq \
    --no-install-recommends -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 "$@" 2>&1); then
    printf '%s\n' "$output" >&2
    exit 1
  fi
  if ((${#servers[@]})) && [[ -d /run/systemd/system ]]; then
    as_root systemctl disable --now --quiet "${servers[@]}"
  fi
)

# ensure_packages PACKAGE...: installs those of the Debian packages that are missing, or exits.
ensure_packages() {
  local package missing=()
  if ! have apt-get; then
    say "No apt here. This needs your system's equivalents of: $*"
    for package in "$@"; do
      package_usable "$package" || missing+=("$package")
    done
    ((${#missing[@]} == 0)) || die "install the equivalents of: ${missing[*]}"
    return 0
  fi

  for package in "$@"; do
    package_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || have sudo || die "run this as root first: apt-get install ${missing[*]}"
  say "Installing with apt-get: ${missing[*]}"
  as_root apt-get update -qq || say "apt-get update failed; trying the package lists as they are"
  install_without_services "${missing[@]}" || die "could not install: ${missing[*]}"
}

# build_perigee DIR [CMAKE_ARG...]: builds DIR/perigee, or exits. Quiet unless it fails.
build_perigee() {
  local dir=$1 generator=() output
  shift
  # CMake refuses to change the generator of a directory that is already configured.
  if [[ ! -e $dir/CMakeCache.txt ]] && have ninja; then
    generator=(-G Ninja)
  fi
  say "Building ${dir#"$REPO_ROOT"/}/perigee; the first time takes a few minutes"
  if ! output=$(
    exec 2>&1
    cmake -S "$REPO_ROOT" -B "$dir" "${generator[@]}" "$@" &&
      cmake --build "$dir" --parallel "$(nproc)"
  ); then
    printf '%s\n' "$output" >&2
    die "the build failed"
  fi
}
