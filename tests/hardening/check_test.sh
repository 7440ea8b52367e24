#!/usr/bin/env bash
# usage: tests/hardening/check_test.sh COMPILER
# Builds a small program without each protection in turn. check.sh must name that one, and no other.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../../scripts/lib.sh"

compiler=$1
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/sample.c" <<'SOURCE'
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv)
{
    char name[20000];
    return puts(strcpy(name, argv[argc - 1]));
}
SOURCE

# expect COMPLAINT [FLAG...]
expect() {
  local wanted=$1 found status=0
  shift
  "$compiler" -O2 -U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2 -fPIE -pie -fstack-protector-strong \
    -fstack-clash-protection -Wl,-z,relro,-z,now,-z,noexecstack "$@" -s -o "$work/sample" \
    "$work/sample.c"
  found=$("$(dirname "$0")/check.sh" "$work/sample") || status=$?
  [[ $found == "$wanted" ]] || die "with '$*', expected '$wanted' but got '$found'"
  ((status == (${#wanted} > 0))) || die "with '$*', the status was $status"
}

expect ""
expect "no PIE" -no-pie
expect "no RELRO" -Wl,-z,norelro
expect "no immediate binding" -Wl,-z,lazy
expect "no non-executable stack" -Wl,-z,execstack
expect "no stack protector" -fno-stack-protector
expect "no fortified calls" -U_FORTIFY_SOURCE
if [[ $(uname -m) == x86_64 ]]; then
  expect "no stack clash protection" -fno-stack-clash-protection
fi
