#!/usr/bin/env bash
# Starts a real embedder for the semantic cache. The first run installs ONNX Runtime into
# ~/.cache/perigee, and downloads the model (90 MB) from Hugging Face. See --help.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"

venv_dir=$(python_environment embedder "$REPO_ROOT/examples/embedder/requirements.txt")
exec "$venv_dir/bin/python" -B "$REPO_ROOT/examples/embedder/server.py" "$@"
