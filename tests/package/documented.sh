# shellcheck shell=bash
# Source scripts/lib.sh first.

# documented_commands PATTERN: runs the lines of docs/installing.md that match, less their `sudo`.
documented_commands() {
  local line lines
  lines=$(grep -E "$1" "$REPO_ROOT/docs/installing.md") || die "no command matches $1"
  while read -r line; do
    bash -c "${line#sudo }" </dev/null || return
  done <<<"$lines"
}
