#!/usr/bin/env bash
# Builds Perigee, puts it in front of a split fleet of simulated engines, and shows which engine
# does what for a long chat, a short one and one with a picture.
set -euo pipefail
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/lib.sh"

ROLES=(encode prefill decode both)
QUESTION='Name an orbit.'
PICTURE='{"type":"image_url","image_url":{"url":"data:image/png;base64,AAAA"}}'
# The columns of the table, by the engines' metrics.
COUNTERS=(
  perigee_simulated_encoded_media_total perigee_simulated_prefilled_tokens_total
  perigee_simulated_received_tokens_total vllm:generation_tokens_total
)

usage() {
  cat <<'END'
usage: examples/split.sh [--keep] [nixl|layerwise|sglang|trtllm]

  --keep   leave everything running at the end, until Ctrl-C

The protocol is nixl unless given. PERIGEE_BIN names a binary to use, instead of building
build/perigee.
END
}

read_flags() {
  local argument
  keep=false protocol=nixl
  for argument in "$@"; do
    case $argument in
      --keep) keep=true ;;
      nixl | layerwise | sglang | trtllm) protocol=$argument ;;
      -h | --help) usage && exit ;;
      *) usage >&2 && die "unknown argument $argument" ;;
    esac
  done
}

start_fleet() {
  local role backends='' roles='' flags=(--disaggregation "$protocol")
  for role in "${ROLES[@]}"; do
    start "$role-engine" 0 engine --role "$role" "${flags[@]}"
    url_of[$role]=$url
    backends+=${backends:+,}$url roles+=${roles:+,}$role
  done
  case $protocol in
    layerwise) flags+=(--metaserver-port 0) ;;
    sglang) flags+=(--bootstrap-port "${url_of[prefill]##*:}") ;;
  esac
  flags+=(--static-backends "$backends" --static-roles "$roles")
  start_router "${flags[@]}"
  heading "Perigee is on $router, in front of ${#ROLES[@]} simulated engines (no real model runs):"
  echo "perigee ${flags[*]}" | sed 's/ --static/ \\\n  --static/g' | indent
}

# chat_body CONTENT: the content is JSON.
chat_body() {
  printf '{"model":"simulated","max_tokens":16,"messages":[{"role":"user","content":%s}]}' "$1"
}

# answer_from URL CONTENT: prints the text of the answer.
answer_from() {
  local reply
  reply=$(call "$1/v1/chat/completions" --header 'content-type: application/json' \
    --data-binary "$(chat_body "$2")") || die "$1 did not answer"
  [[ $reply =~ \"content\":\"(([^\"\\]|\\.)+)\" ]] || die "a request failed: $reply"
  printf '%s\n' "${BASH_REMATCH[1]}"
}

# Prints a line for each engine: its role and its COUNTERS.
read_counters() {
  local role page name
  for role in "${ROLES[@]}"; do
    page=$(call "${url_of[$role]}/metrics")
    printf '%s' "$role"
    for name in "${COUNTERS[@]}"; do
      printf ' %s' "$(sed -n "s/^$name{.*} //p" <<<"$page")"
    done
    echo
  done
}

# show TITLE CONTENT: sends a chat through the router, and prints what each engine did for it.
show() {
  local before text
  heading "$1"
  before=$(read_counters)
  text=$(answer_from "$router" "$2")
  paste -d ' ' <(echo "$before") <(read_counters) | awk '
    BEGIN { print "engine    media encoded   tokens read   received   generated" }
    { printf "%-8s %14d %13d %10d %11d\n", $1, $7 - $2, $8 - $3, $9 - $4, $10 - $5 }' | indent
  [[ $text == "$(answer_from "${url_of[both]}" "$2")" ]] || die "one engine would not say: $text"
  printf '\nThe answer is the same as from one engine alone:\n%s\n' "$text" | indent
}

# long_text WORD: some 1,000 tokens.
long_text() {
  local i
  for ((i = 1; i <= 150; i++)); do printf '%s %d is in orbit. ' "$1" "$i"; done
  printf '%s' "$QUESTION"
}

keep_running() {
  cat <<END

   Router:     $router
   Dashboard:  $dashboard
   Try:        curl -i $router/v1/chat/completions \\
                 -H 'content-type: application/json' -d '$(chat_body "\"$QUESTION\"")'

The router's log follows; Ctrl-C stops everything.
END
  follow_log "$(wc -l <"$work/router.log")"
}

declare -A url_of

read_flags "$@"
find_binary
make_work_folder
start_fleet

show "1. A long prompt is read by one engine, and handed to another:" "\"$(long_text Probe)\""
show "2. A short one is not worth that, and goes to an engine that does both:" "\"$QUESTION\""
show "3. A picture goes to the encoder first:" \
  "[$PICTURE,{\"type\":\"text\",\"text\":\"$(long_text Moon)\"}]"

if $keep; then
  keep_running
else
  heading "Run it with --keep to send your own requests, and watch the dashboard."
fi
