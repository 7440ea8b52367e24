# shellcheck shell=bash
# What the demos share: a binary, servers on loopback, and tidy output. Source this file.
# shellcheck source=scripts/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../scripts/lib.sh"

bold='' plain=''
if [[ -t 1 && -z ${NO_COLOR:-} ]]; then bold=$'\e[1m' plain=$'\e[0m'; fi

find_binary() {
  if [[ ${PERIGEE_BIN:-} ]]; then
    perigee=$PERIGEE_BIN
    have "$perigee" || die "PERIGEE_BIN: $perigee is not a program"
    ensure_packages curl
  else
    ensure_packages "${BUILD_PACKAGES[@]}" curl
    build_perigee "$REPO_ROOT/build"
    perigee=$REPO_ROOT/build/perigee
  fi
  # The router reads these as options, and the demo gives its own.
  unset "${!PERIGEE_@}" "${!OTEL_@}"
}

clean_up() {
  local pid
  trap '' INT TERM HUP
  # The traffic stops by itself: killing it would orphan its curl.
  touch "$work/stop"
  for pid in $(jobs -pr); do
    [[ $pid == "${traffic_pid:-}" ]] || kill "$pid" 2>/dev/null || true
  done
  wait
  rm -rf "$work"
}

# Sets $work. On exit it is removed, and everything that was started is stopped.
make_work_folder() {
  work=$(mktemp -d -t perigee-demo.XXXXXX)
  trap clean_up EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
}

heading() {
  printf '\n%s%s%s\n' "$bold" "$*" "$plain"
}

indent() {
  sed 's/^./   &/'
}

listening_or_dead() {
  grep -q 'listening on http' "$1" || ! kill -0 "$2" 2>/dev/null
}

# start NAME PORT ARG...: runs perigee on loopback, and sets $url. Port 0 is any free one.
start() {
  local log=$work/$1.log
  : >"$log"
  PERIGEE_DRAIN_DELAY=0 "$perigee" "${@:3}" --host 127.0.0.1 --port "$2" 2>>"$log" &
  wait_until 30 listening_or_dead "$log" $! || true
  url=$(sed -n 's/.*listening on \(http[^ ]*\).*/\1/p' "$log")
  [[ $url ]] || die "the $1 did not start: $(cat "$log")"
}

# start_router ARG...: sets $router and $dashboard.
start_router() {
  start router 0 serve --debug-headers --admin-port 0 "$@"
  router=$url router_pid=$!
  # shellcheck disable=SC2034  # read by the scripts that source this file
  dashboard=$(sed -n 's/.*dashboard on \(http[^ ]*\).*/\1/p' "$work/router.log")
}

call() {
  curl --disable --silent --noproxy '*' --max-time 60 "$@"
}

call_router() {
  call "$router$1" "${@:2}"
}

# follow_log LINES: prints the router's log after so many lines, until Ctrl-C.
follow_log() {
  trap 'exit 0' INT TERM
  tail -f -n "+$(($1 + 1))" "$work/router.log" &
  wait "$router_pid" || die "the router stopped"
}
