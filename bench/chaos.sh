#!/usr/bin/env bash
# The chaos run of docs/reliability.md, on loopback. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

usage() {
  cat <<'END'
usage: bench/chaos.sh [--seed N] [--seconds S] [--sanitize address|thread]

  --seed N      chooses the requests and the faults; 1 by default
  --seconds S   about how long it runs; 600 by default
  --sanitize    address (with UBSan) builds in build-asan/, and thread in build-tsan/
END
}

seed=1 seconds=600
build=$REPO_ROOT/build sanitizers='' through=()

while (($#)); do
  case $1 in
    --seed | --seconds)
      [[ ${2:-} =~ ^[1-9][0-9]{0,8}$ ]] || die "$1 needs a number from 1 to 999999999"
      if [[ $1 == --seed ]]; then seed=$2; else seconds=$2; fi
      ;;
    --sanitize)
      case ${2:-} in
        address) build=$REPO_ROOT/build-asan sanitizers=address,undefined ;;
        thread) build=$REPO_ROOT/build-tsan sanitizers=thread ;;
        *) die "--sanitize needs address or thread" ;;
      esac
      ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && die "unknown option $1" ;;
  esac
  shift 2
done

cd "$REPO_ROOT"
ensure_packages "${BUILD_PACKAGES[@]}" "$LUAJIT_PACKAGE" lua-busted lua-luv lua-cjson iproute2
build_perigee "$build" "-DPERIGEE_SANITIZE=$sanitizers"

# GCC 12's ThreadSanitizer cannot start where addresses have more than 28 random bits. Containers
# may forbid turning that off.
if [[ $sanitizers == thread ]] && setarch -R true 2>/dev/null; then
  through=(setarch -R)
fi

export PERIGEE_BIN=$build/perigee PERIGEE_SEED=$seed PERIGEE_CHAOS_SECONDS=$seconds PERIGEE_FIGURES=1
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
export TSAN_OPTIONS="suppressions=tests/tsan.supp ${TSAN_OPTIONS:-}"
exec "${through[@]}" tests/isolated.sh luajit "$(command -v busted)" --run e2e tests/e2e/chaos_spec.lua
