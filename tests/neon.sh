#!/usr/bin/env bash
# Runs the JSON and vector unit tests on an emulated 64-bit Arm processor, to cover the NEON code.
# Needs Debian's gcc-aarch64-linux-gnu, libc6-dev-arm64-cross, qemu-user and libxxhash-dev.
set -euo pipefail
cd "$(dirname "$0")/.."

for tool in aarch64-linux-gnu-gcc qemu-aarch64; do
  if ! command -v "$tool" >/dev/null; then
    echo "$tool is missing: install gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user" >&2
    exit 1
  fi
done

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

compile() {
  aarch64-linux-gnu-gcc -std=gnu11 -O2 -D_GNU_SOURCE -Wall -Wextra -Wshadow -Werror -Icore "$@"
}

compile -r core/json/*.c core/util/{base,buf,log,log_line,str}.c -o "$work/json.o"
for source in tests/unit/json_{scan,simd,value,doc}_test.c; do
  compile -static "$source" "$work/json.o" -lm -o "$work/test"
  qemu-aarch64 "$work/test" | tee -a "$work/output"
  echo "passed on aarch64: $source"
done

# The host's xxhash.h has all its code, so no Arm library is needed.
cp /usr/include/xxhash.h "$work"
compile -static -DXXH_INLINE_ALL -isystem "$work" tests/unit/vectors_test.c \
  core/store/{dot,table,vectors}.c "$work/json.o" -lm -o "$work/test"
qemu-aarch64 "$work/test" | grep '^NEON agrees with a naive search'

if ! grep -q '^NEON agrees with the portable code on [1-9]' "$work/output"; then
  echo "the NEON scanner was not exercised" >&2
  exit 1
fi
