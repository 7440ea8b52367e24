#!/usr/bin/env bash
# Measures what Perigee costs beside other routers. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"

# A directory of its own, so that a debug or sanitizer build is never measured by accident.
build=$REPO_ROOT/build-bench
driver=(python3 "$REPO_ROOT/bench/main.py" "$@")

ensure_packages python3
for argument in "$@"; do
  case $argument in -h | --help) exec "${driver[@]}" ;; esac
done

# This also refuses a wrong flag before anything is installed or built.
needed=$("${driver[@]}" --list-packages)
read -ra packages <<<"$needed"
ensure_packages "${BUILD_PACKAGES[@]}" "${packages[@]}"
environments=$("${driver[@]}" --list-environments)
for name in $environments; do
  venv_dir=$(python_environment "$name" "$REPO_ROOT/bench/routers/requirements/$name.txt")
  driver+=(--environment "$name" "$venv_dir")
done
build_perigee "$build" -DPERIGEE_BENCH=ON

# Debian keeps nginx and haproxy off an ordinary user's PATH.
PATH=$PATH:/usr/sbin exec "${driver[@]}" --build-dir "$build"
