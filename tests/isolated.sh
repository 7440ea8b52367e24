#!/usr/bin/env bash
# usage: tests/isolated.sh COMMAND...
# Runs COMMAND in a network namespace that has only loopback. Chromium looks for a route to the
# internet, by connecting a UDP socket, and no flag of its own stops that. And specs that run side
# by side must not take a port that another has left free for a moment.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

namespace=(unshare --net)
((EUID == 0)) || namespace+=(--map-root-user)
if "${namespace[@]}" ip link set lo up 2>/dev/null; then
  exec "${namespace[@]}" sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
echo "No network namespace here, so $(basename "$1") shares this machine's." >&2
exec "$@"
