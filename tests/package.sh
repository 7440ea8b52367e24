#!/usr/bin/env bash
# Builds a fresh clone of the last commit, makes the Debian package from that build, and tries both
# as a user would. It needs root or sudo, for a mount namespace that keeps this machine unchanged.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
# shellcheck source=tests/package/documented.sh
source "$REPO_ROOT/tests/package/documented.sh"

have dpkg || die "this test needs Debian or a system derived from it"
ensure_packages "${BUILD_PACKAGES[@]}" "${DEB_PACKAGES[@]}" \
  git curl iproute2 adduser ca-certificates groff-base systemd

# Not in TMPDIR, which other users may be unable to enter.
work=$(mktemp -d /tmp/perigee-package.XXXXXX)
trap 'as_root rm -rf "$work"' EXIT
chmod 755 "$work"
umask 022

git -c advice.detachedHead=false clone --quiet "$REPO_ROOT" "$work/clone"
say "Building and making the package, as docs/installing.md says"
(cd "$work/clone" && documented_commands '^cmake ') >"$work/build.log" 2>&1 ||
  die "the build failed: $(cat "$work/build.log")"
mv "$work"/clone/build/perigee_*.deb "$work"

as_root "$REPO_ROOT/tests/isolated.sh" unshare --mount "$REPO_ROOT/tests/package/checks.sh" "$work"
