#!/usr/bin/env bash
# Measures the semantic cache's hits and false hits on labelled pairs of questions. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"

if [[ -z ${PERIGEE_BIN:-} ]]; then
  ensure_packages "${BUILD_PACKAGES[@]}"
  build_perigee "$REPO_ROOT/build"
  export PERIGEE_BIN=$REPO_ROOT/build/perigee
fi
venv_dir=$(python_environment embedder "$REPO_ROOT/examples/embedder/requirements.txt")
export PYTHONPATH=$REPO_ROOT/examples/embedder
exec "$venv_dir/bin/python" -B "$REPO_ROOT/bench/questions/evaluate.py" "$@"
