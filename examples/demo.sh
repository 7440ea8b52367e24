#!/usr/bin/env bash
# Builds Perigee, puts it in front of some engines, edits a routing policy under live traffic, and
# kills an engine in the middle of an answer.
# shellcheck disable=SC2317  # it does not see that wait_until and trap call their arguments
set -euo pipefail
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/lib.sh"

ENGINE_COUNT=3
USERS=(ada ben cho dev eva fay gus hal ivy)
MAX_BACKGROUND_REQUESTS=2000
LONG_ANSWER='"min_tokens":120,"max_tokens":120'
EVENTS_BEFORE_KILL=20
STICKY_CHOICE='local choice = perigee.hash(user) % #backends + 1'

usage() {
  cat <<'END'
usage: examples/demo.sh [--keep] [--backends URL,URL]

  --keep               leave everything running at the end, until Ctrl-C
  --backends URL,URL   use your own engines instead of simulated ones; none is killed

PERIGEE_BIN names a binary to use, instead of building build/perigee.
END
}

read_flags() {
  keep=false backends=''
  while (($#)); do
    case $1 in
      --keep) keep=true ;;
      --backends | --backends=*)
        if [[ $1 == *=* ]]; then backends=${1#*=}; else backends=${2:-}; fi
        [[ $backends && $backends != -* ]] || die "--backends needs URLs, separated by commas"
        [[ $1 == *=* ]] || shift
        ;;
      -h | --help) usage && exit ;;
      *) usage >&2 && die "unknown argument $1" ;;
    esac
    shift
  done
}

milliseconds() {
  echo $((${EPOCHREALTIME//[!0-9]/} / 1000))
}

# chat_body [MEMBERS]
chat_body() {
  printf '{"model":%s,%s,"stream":true,' "$model" "${1:-\"max_tokens\":8}"
  printf '"messages":[{"role":"user","content":"Name an orbit."}]}'
}

# ask USER: streams one chat and prints who served it. Fails unless the whole answer came.
ask() {
  local reply
  if reply=$(call_router /v1/chat/completions --include --header "x-user: $1" \
    --header 'content-type: application/json' --data-binary "$(chat_body)") &&
    [[ $reply == 'HTTP/1.1 200'* && $reply == *'data: [DONE]'* && $reply != *'{"error"'* ]]; then
    echo ok >>"$work/results"
    sed -n 's/^x-perigee-backend: \([^[:space:]]*\).*/\1/Ip' <<<"$reply"
  else
    echo failed >>"$work/results"
    printf '%s\n' "${reply##*$'\r\n\r\n'}" >"$work/last_failure"
    return 1
  fi
}

# Sets $model, as a JSON string, to the first model that can chat.
find_model() {
  local models
  mapfile -t models < <(call_router /v1/models | grep -oE '"id":"([^"\\]|\\.)*"' | cut -c6-)
  ((${#models[@]})) || die "no engine named a model. The router's log:"$'\n'"$(<"$work/router.log")"
  for model in "${models[@]}"; do
    : >"$work/results"
    if ask "${USERS[0]}" >/dev/null; then return; fi
  done
  die "no model answered a chat request: $(<"$work/last_failure")"
}

start_fleet() {
  local i kind='your engines'
  if [[ -z $backends ]]; then
    kind="$ENGINE_COUNT simulated engines (no real model runs)"
    for ((i = 1; i <= ENGINE_COUNT; i++)); do
      start "engine-$i" 0 engine
      engine_pids[$url]=$!
      backends+=${backends:+,}$url
    done
  fi
  start_router --static-backends "$backends" --script-dir "$work/scripts" --routing-logic sticky
  find_model
  heading "Perigee is on $router, in front of $kind."
  echo "   The model is $model. The dashboard is on $dashboard"
}

# Asks once for each user, and fills served_by.
show_routing() {
  local user backend
  local -A users_of=()
  for user in "${USERS[@]}"; do
    backend=$(ask "$user") || die "a request failed: $(<"$work/last_failure")"
    served_by[$user]=$backend
    users_of[$backend]+=" $user"
  done
  for backend in "${!users_of[@]}"; do
    echo "$backend  <-${users_of[$backend]}"
  done | sort | indent
}

background_traffic() {
  local i
  for ((i = 0; i < MAX_BACKGROUND_REQUESTS; i++)); do
    [[ ! -e $work/stop ]] || break
    ask "${USERS[i % ${#USERS[@]}]}" >/dev/null || true
  done
}

# save LINE: makes LINE the policy's choice of backend, and saves the file as an editor would.
save() {
  cat >"$work/draft.lua" <<END
-- Keeps each user on one backend, so that their prompts stay in its cache.
local perigee = require("perigee")

return {
  route = function(req, backends)
    local user = req:header("x-user") or req.remote_addr
    $1
    return backends[choice]
  end,
}
END
  mv "$work/draft.lua" "$policy_file"
  saved_line=$1
}

edit() {
  printf '   - %s\n   + %s\n\n' "$saved_line" "$1"
  save "$1"
}

logged() {
  grep -q "$1" "$work/router.log"
}

backends_in_use() {
  printf '%s\n' "${served_by[@]}" | sort -u | wc -l
}

show_policy() {
  heading "1. A routing policy is a Lua file. This is sticky.lua:"
  indent <"$policy_file"
  heading "2. Each user sends a chat. The x-perigee-backend header says where it went:"
  show_routing
}

show_edit() {
  local before saved_at
  before=$(backends_in_use)
  heading "3. With streams in flight, edit the file to send everyone to the first backend:"
  saved_at=$(milliseconds)
  edit 'local choice = 1'
  wait_until 30 logged 'version 2 is live' || die "no reload: $(<"$work/router.log")"
  echo "   Live $(($(milliseconds) - saved_at)) ms after the save, with no restart:"
  show_routing
  (($(backends_in_use) == 1)) || die "traffic did not follow the edit"
  ((before > 1)) || echo "   (One backend had all of it already. Give more to see traffic move.)"
}

show_mistake() {
  heading "4. Save a syntax error. The router says where it is, and keeps the last good policy:"
  edit 'local choice = = 2'
  wait_until 30 logged 'reload failed' || die "the mistake was not reported: $(<"$work/router.log")"
  grep -o -m 1 'reload failed.*' "$work/router.log" | indent
  show_routing
  (($(backends_in_use) == 1)) || die "the last good policy did not stay"
}

# Prints the text of each event of a long answer, a line for each, as it comes.
long_answer() {
  call_router /v1/chat/completions --no-buffer --header 'content-type: application/json' \
    --data-binary "$(chat_body "$LONG_ANSWER")" |
    sed --unbuffered -nE 's/.*"content":"(([^"\\]|\\.)+)".*/\1/p'
}

# Prints a piece of an answer, and begins a new line between words when this one is full.
type_out() {
  if [[ $1 == ' '* ]] && ((column > 80)); then
    printf '\n  '
    column=0
  fi
  printf '%s' "$1"
  column=$((column + ${#1}))
}

kill_engine() {
  kill -9 "${engine_pids[$1]}"
  wait "${engine_pids[$1]}" || true
} 2>/dev/null # the shell would report the death

show_death() {
  local victim=${served_by[${USERS[0]}]} unbroken text='' piece events=0 column=0
  unbroken=$(long_answer | tr -d '\n')
  heading "5. Kill an engine in the middle of its answer. Another goes on, in the same stream:"
  printf '   '
  while IFS= read -r piece; do
    type_out "$piece"
    text+=$piece
    if ((++events == EVENTS_BEFORE_KILL)); then
      kill_engine "$victim"
      printf '\n   %s[kill -9 the engine on %s]%s\n  ' "$bold" "$victim" "$plain"
      column=0
    fi
  done < <(long_answer)
  printf '\n\n'
  [[ $text == "$unbroken" ]] || die "the answer is not the unbroken one, which was: $unbroken"
  echo "   That is the same text as with no kill. The router's /metrics has counted it:"
  call_router /metrics | grep '^perigee_resumes_total' | indent || die "no answer was resumed"
  ! $keep || start restarted-engine "${victim##*:}" engine
}

show_totals() {
  local failed
  failed=$(grep -c failed "$work/results" || true)
  heading "$(wc -l <"$work/results") streamed requests, $failed failed."
  ((failed == 0)) || die "the last failure was: $(<"$work/last_failure")"
}

keep_running() {
  local loaded
  loaded=$(wc -l <"$work/router.log")
  save "$STICKY_CHOICE"
  cat <<END

   Router:     $router
   Dashboard:  $dashboard
   Edit:       $policy_file
   Try:        curl -i $router/v1/chat/completions -H 'x-user: ada' \\
                 -H 'content-type: application/json' -d '$(chat_body)'

The first policy is back. The router's log follows; Ctrl-C stops everything.
END
  follow_log "$loaded"
}

declare -A served_by engine_pids=()

read_flags "$@"
find_binary
make_work_folder
mkdir "$work/scripts"
policy_file=$work/scripts/sticky.lua
save "$STICKY_CHOICE"
start_fleet

show_policy
background_traffic &
traffic_pid=$!
show_edit
show_mistake
touch "$work/stop"
wait "$traffic_pid"
((${#engine_pids[@]} == 0)) || show_death
show_totals

if $keep; then
  keep_running
else
  echo "   Run it with --keep to edit the policy yourself, and watch the dashboard."
fi
