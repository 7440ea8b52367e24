#!/usr/bin/env bash
# Replays a trace through real routers onto simulated engines, beside the simulator. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"

build=$REPO_ROOT/build-bench
driver=(env PYTHONPATH="$REPO_ROOT/bench" python3 -m replay "$@")

ensure_packages python3
for argument in "$@"; do
  case $argument in -h | --help) exec "${driver[@]}" ;; esac
done

# This also refuses a wrong flag before anything is installed or built.
peers=$("${driver[@]}" --list-peers)
ensure_packages "${BUILD_PACKAGES[@]}" ${peers:+python3-venv}
if [[ $peers ]]; then
  venv_dir=$(python_environment smg "$REPO_ROOT/bench/routers/requirements/smg.txt")
  driver+=(--smg "$venv_dir/bin/smg")
fi
build_perigee "$build" -DPERIGEE_BENCH=ON

exec "${driver[@]}" --build-dir "$build"
