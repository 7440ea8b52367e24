#!/usr/bin/env bash
# usage: scripts/screenshot.sh [dashboard] [simulate]
# Makes the docs' pictures again. The dashboard's takes two minutes of traffic to simulated engines.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"
cd "$REPO_ROOT"

ensure_packages "${BUILD_PACKAGES[@]}" chromium iproute2 fonts-inter optipng
venv_dir=$(python_environment browser tests/browser/requirements.txt)
build_perigee build
declare -A programs=([dashboard]=screenshot.py [simulate]=report.py)
(($#)) || set -- "${!programs[@]}"
for name; do
  picture=docs/$name.png
  [[ -v programs[$name] ]] || die "there is no $picture"
  say "Making $picture"
  PERIGEE_BIN=build/perigee PYTHONPATH=tests tests/isolated.sh \
    "$venv_dir/bin/python" "tests/browser/${programs[$name]}" "$picture"
  optipng -quiet "$picture"
  (($(wc -c <"$picture") < 300000)) || die "$picture has grown past 300 KB"
done
