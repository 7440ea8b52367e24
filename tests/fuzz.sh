#!/usr/bin/env bash
# usage: tests/fuzz.sh [SECONDS] [TARGET...]
# Builds the libFuzzer targets of tests/fuzz/ under ASan and UBSan, and runs each for SECONDS, going
# on from what earlier runs found. Without SECONDS it makes CI's run, which is the same every time.
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
cd "$REPO_ROOT"
export LC_ALL=C

BUILD=build-fuzz
BRIEF_RUNS=8000

seconds=
if [[ ${1:-} =~ ^[0-9]+$ ]]; then
  seconds=$((10#$1))
  ((seconds > 0)) || die "SECONDS must be at least 1"
  shift
fi
mapfile -t known < <(basename -a -s _fuzz.c tests/fuzz/*_fuzz.c)
(($#)) || set -- "${known[@]}"
for target in "$@"; do
  [[ -f tests/fuzz/${target}_fuzz.c ]] || die "unknown target $target; there are: ${known[*]}"
done

# llvm has the symbolizer, which puts names in a report.
ensure_packages "${BUILD_PACKAGES[@]}" clang libclang-rt-dev llvm libjansson-dev

build() {
  local output
  say "Building the fuzz targets"
  output=$(
    exec 2>&1
    cmake -S . -B "$BUILD" -G Ninja -DCMAKE_C_COMPILER=clang -DPERIGEE_FUZZ=ON \
      -DPERIGEE_SANITIZE=address,undefined -DCMAKE_BUILD_TYPE=None \
      -DCMAKE_C_FLAGS="-O1 -gline-tables-only" &&
      cmake --build "$BUILD" --parallel "$(nproc)" --target "${@/%/_fuzz}"
  ) || die "the build failed:"$'\n'"$output"
}

run() {
  local target=$1 log=$BUILD/$1.log seeds=("tests/fuzz/corpus/$1"/*) options
  if [[ $seconds ]]; then
    mkdir -p "$BUILD/corpus/$target"
    options=(-max_total_time="$seconds" "$BUILD/corpus/$target" "tests/fuzz/corpus/$target")
  else
    # The operands of comparisons include addresses, and a directory is listed in any order.
    options=(-seed=1 -runs="$BRIEF_RUNS" -use_cmp=0 -seed_inputs="$(IFS=, && echo "${seeds[*]}")")
  fi
  if ! "$BUILD/tests/fuzz/${target}_fuzz" -dict="tests/fuzz/$target.dict" -max_len=4096 \
    -timeout=120 -artifact_prefix="$BUILD/$target-" "${options[@]}" >"$log" 2>&1; then
    grep -avE '^#[0-9]+\s' "$log" | tail -n 100
    return 1
  fi
  sed -nE "s/^#([0-9]+)\sDONE +cov: ([0-9]+) ft: ([0-9]+).*/$target: \1 runs, \2 edges, \3 features/p" "$log"
}

build "$@"
failed=()
for target in "$@"; do
  run "$target" || failed+=("$target")
done
((${#failed[@]} == 0)) ||
  die "failed: ${failed[*]}. To see it again: $BUILD/tests/fuzz/TARGET_fuzz $BUILD/TARGET-crash-..."
say "No fault found"
