#!/usr/bin/env bash
# Installs what is missing, builds Perigee and runs its tests. See docs/testing.md.
# shellcheck disable=SC2317  # it does not see that run_suite calls its arguments
set -euo pipefail
# shellcheck source=scripts/lib.sh
source "$(dirname "$0")/../scripts/lib.sh"
# shellcheck source=scripts/tools.sh
source "$REPO_ROOT/scripts/tools.sh"
# shellcheck source=tests/real/vllm/environment.sh
source "$REPO_ROOT/tests/real/vllm/environment.sh"

usage() {
  cat <<'END'
usage: tests/run.sh [OPTION...] [SUITE | SPEC_FILE]...

Suites are unit, lua, e2e, real, browser and vllm. The default is the first three.
vllm installs about 6 GB, and runs real vLLM on the CPU for five minutes or more.

  --real           add the tests on real llama.cpp engines (needs micromamba and Python)
  --browser        add the dashboard's tests in headless Chromium (needs Python)
  --sanitize       build with ASan and UBSan, in build-asan/
  --werror         treat compiler warnings as errors
  --jobs N         end-to-end spec files that run at once; one more than the CPUs by default
  --filter TEXT    run only the tests whose names match
END
}

TEST_PACKAGES=("$LUAJIT_PACKAGE" lua-busted lua-luv lua-cjson openssl curl prometheus iproute2
  redis-server strace python3 xz-utils)
LLAMA_CPP='llama.cpp=9222=cpu*'
KUBERNETES=(kubernetes-server=1.34.3 etcd=3.4.16)
SUITE_SECONDS=900
VLLM_SECONDS=3600

build_dir=$REPO_ROOT/build
cmake_args=(-DPERIGEE_TESTS=ON)
filter=
jobs=$(($(nproc) + 1))
unit=false real=false browser=false vllm=false chosen=false
lua_specs=() e2e_specs=()

add_specs() {
  local spec
  while read -r spec; do
    spec=$(realpath --relative-to="$REPO_ROOT" "$spec")
    if [[ $spec == tests/e2e/* ]]; then e2e_specs+=("$spec"); else lua_specs+=("$spec"); fi
  done < <(find "$@" -name '*_spec.lua' | sort)
}

choose() {
  chosen=true
  case $1 in
    unit) unit=true ;;
    lua) add_specs "$REPO_ROOT/tests/lua" "$REPO_ROOT/examples/scripts" ;;
    e2e) add_specs "$REPO_ROOT/tests/e2e" ;;
    real) real=true ;;
    browser) browser=true ;;
    vllm) vllm=true ;;
    *)
      [[ $1 == *_spec.lua && -f $1 ]] ||
        die "$1 is not a spec file, or unit, lua, e2e, real, browser or vllm"
      add_specs "$1"
      ;;
  esac
}

while (($#)); do
  case $1 in
    --real) real=true ;;
    --browser) browser=true ;;
    --sanitize)
      build_dir=$REPO_ROOT/build-asan
      cmake_args+=("-DPERIGEE_SANITIZE=address,undefined")
      ;;
    --werror) cmake_args+=(-DPERIGEE_WERROR=ON) ;;
    --filter)
      (($# > 1)) || die "--filter needs a value"
      filter=$2
      shift
      ;;
    --jobs)
      [[ ${2:-} =~ ^[1-9][0-9]*$ ]] || die "--jobs needs a number"
      jobs=$2
      shift
      ;;
    -h | --help) usage && exit ;;
    -*) usage >&2 && die "unknown option $1" ;;
    *) choose "$1" ;;
  esac
  shift
done
$chosen || for suite in unit lua e2e; do choose "$suite"; done

cd "$REPO_ROOT"
ensure_packages "${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}"
if $real; then
  llama_dir=$(conda_environment llama "$LLAMA_CPP")
  kubernetes_dir=$(conda_environment kubernetes "${KUBERNETES[@]}")
  export KUBERNETES_BIN=$kubernetes_dir/bin
fi
if $vllm; then
  vllm_dir=$(vllm_environment)
fi
if $real || $vllm; then
  venv_dir=$(python_environment real tests/real/requirements.txt)
fi
if $browser; then
  ensure_packages chromium
  browser_venv_dir=$(python_environment browser tests/browser/requirements.txt)
fi
build_perigee "$build_dir" "${cmake_args[@]}"

export PERIGEE_BIN=$build_dir/perigee
export UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1}
# Each runner adds a line, "PASSED FAILED SKIPPED", there.
export TEST_TALLY=$build_dir/test-tally
passed=0 failed=0 skipped=0

bounded() {
  timeout --foreground --kill-after=30 "$SUITE_SECONDS" "$@"
}

# run_suite TITLE COMMAND...
run_suite() {
  local title=$1 status=0 passes failures skips
  shift
  say "$title"
  : >"$TEST_TALLY"
  "$@" || status=$?
  # A crash, a timeout or a leak at exit fails no single test.
  read -r passes failures skips < <(
    awk '{ p += $1; f += $2; s += $3 } END { print p + 0, f + 0, s + 0 }' "$TEST_TALLY"
  )
  if [[ ! -s $TEST_TALLY ]] || ((status != 0 && failures == 0)); then
    echo "FAILED $title: the runner ended with status $status"
    failures=1
  fi
  passed=$((passed + passes)) failed=$((failed + failures)) skipped=$((skipped + skips))
}

run_ctest() (
  cd "$build_dir"
  bounded ctest --output-on-failure --parallel "$(nproc)" ${filter:+-R "$filter"} | awk '
    !/^ +Start +[0-9]+:/ && NF { print }
    /^ *[0-9]+\/[0-9]+ +Test +#/ { if (/ Passed /) p++; else if (/\*Skipped /) s++; else f++ }
    END { print p + 0, f + 0, s + 0 > ENVIRON["TEST_TALLY"] }'
)

# Most of a spec's time is waiting. Its output comes whole, when it ends.
run_e2e() {
  # shellcheck disable=SC2016  # the inner shell expands it
  printf '%s\0' "${e2e_specs[@]}" | bounded xargs --null --max-args 1 --max-procs "$jobs" \
    bash -c 'output=$("$@" 2>&1) || { echo "$output"; echo "FAILED ${*: -1}"; exit 1; }; echo "$output"' \
    bash tests/isolated.sh luajit "$busted" --run e2e "${busted_args[@]}"
}

# busted takes a Lua pattern, in which punctuation would be special.
busted_args=(--output tests/report.lua ${filter:+"--filter=${filter//[^[:alnum:]]/.}"})
busted=$(command -v busted) || die "busted is not on PATH"

if $unit; then
  run_suite "C unit tests" run_ctest
fi
if ((${#lua_specs[@]})); then
  run_suite "Lua specs" bounded "$PERIGEE_BIN" lua "$busted" "${busted_args[@]}" "${lua_specs[@]}"
fi
if ((${#e2e_specs[@]})); then
  run_suite "End-to-end specs" run_e2e
fi
if $real; then
  run_suite "Real engines" bounded env LLAMA_SERVER="$llama_dir/bin/llama-server" \
    "$venv_dir/bin/pytest" -q -ra -p no:cacheprovider ${filter:+-k "${filter// /_}"} tests/real \
    --ignore tests/real/vllm
fi
if $vllm; then
  SUITE_SECONDS=$VLLM_SECONDS run_suite "Real vLLM" bounded env INSTALLED_VLLM="$vllm_dir" \
    "$venv_dir/bin/pytest" -q -ra -p no:cacheprovider ${filter:+-k "${filter// /_}"} tests/real/vllm
fi
if $browser; then
  run_suite "Dashboard" bounded tests/isolated.sh "$browser_venv_dir/bin/pytest" \
    -q -ra -p no:cacheprovider ${filter:+-k "${filter// /_}"} tests/browser
fi

summary="$passed passed, $failed failed"
((skipped == 0)) || summary+=", $skipped skipped"
status=$((failed > 0))
if ((passed + failed + skipped == 0)); then
  say "No test ran"
  status=1
elif ((skipped > 0)) && [[ ${CI:-} == true ]]; then
  say "Skipped tests fail the run when CI=true"
  status=1
fi
echo "$summary"
exit "$status"
