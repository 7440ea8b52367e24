#!/usr/bin/env bash
# Builds a fresh clone of the last commit, makes the Debian package from that build, and tries both
# as a user would. It needs root or sudo, for a mount namespace that keeps this machine unchanged.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"

have dpkg || die "this test needs Debian or a system derived from it"
ensure_packages "${BUILD_PACKAGES[@]}" "${DEB_PACKAGES[@]}" \
  git curl iproute2 adduser ca-certificates groff-base systemd

# Not in TMPDIR, which other users may be unable to enter.
work=$(mktemp -d /tmp/perigee-package.XXXXXX)
trap 'as_root rm -rf "$work"' EXIT
chmod 755 "$work"
umask 022

git -c advice.detachedHead=false clone --quiet "$REPO_ROOT" "$work/clone"
REPO_ROOT=$work/clone build_perigee "$work/clone/build"
say "Making the package"
cpack --config "$work/clone/build/CPackConfig.cmake" -B "$work" >"$work/cpack.log" ||
  die "cpack failed: $(cat "$work/cpack.log")"

as_root "$REPO_ROOT/tests/isolated.sh" unshare --mount "$REPO_ROOT/tests/package/checks.sh" "$work"
