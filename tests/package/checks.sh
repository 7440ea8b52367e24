#!/usr/bin/env bash
# usage: unshare --mount tests/package/checks.sh FOLDER
# The checks of tests/package.sh. FOLDER holds a built clone and its .deb.
set -euo pipefail
# shellcheck source=examples/lib.sh
source "$(dirname "$0")/../../examples/lib.sh"
# shellcheck source=tests/package/documented.sh
source "$REPO_ROOT/tests/package/documented.sh"
PATH=/usr/sbin:/usr/bin:/sbin:/bin:$PATH
unset "${!PERIGEE_@}" "${!OTEL_@}"

folder=$1
hardening=$(realpath "$(dirname "$0")/../hardening/check.sh")
CONFIG=/etc/perigee/perigee.yaml
POLICY=/etc/perigee/scripts/by_header.lua
UNIT=/usr/lib/systemd/system/perigee.service

# From here on, changes to the system go to memory, and its systemd is out of reach.
shield_system() {
  local top layer
  [[ $(readlink /proc/self/ns/mnt) != "$(readlink "/proc/$PPID/ns/mnt")" ]] ||
    die "run tests/package.sh, which gives this a mount namespace"
  mount -t tmpfs tmpfs /run
  for top in /etc /usr /var; do
    layer=/run/layers$top
    mkdir -p "$layer/upper" "$layer/work"
    mount -t overlay overlay -o "lowerdir=$top,upperdir=$layer/upper,workdir=$layer/work" "$top"
  done
}

quietly() {
  "$@" >"$work/output" 2>&1 || die "$* failed: $(cat "$work/output")"
}

# A container's dpkg is often told to leave out manuals.
install_package() {
  quietly dpkg --path-include='*' --no-triggers --install "$folder"/perigee_*.deb
}

write_policy() {
  cat >"$1" <<'END'
return {
  route = function(req, backends)
    for _, backend in ipairs(backends) do
      if backend.url == req:header("x-engine") then
        return backend
      end
    end
  end,
}
END
}

run_as_user() {
  exec setpriv --reuid "$user" --regid "$(id -g "$user")" --clear-groups "$program" "$@"
}

# serves_policy USER PROGRAM ARG...: the router, started so, sends each request where it asks to go.
serves_policy() {
  local user=$1 program=$2 perigee=run_as_user first second engine engine_pids=()
  start first 0 engine --model m && first=$url engine_pids+=($!)
  start second 0 engine --model m && second=$url engine_pids+=($!)
  start_router "${@:3}" --static-backends "$first,$second" --static-models m,m
  [[ $(stat -c %U "/proc/$router_pid") == "$user" ]] || die "the router does not run as $user"
  for engine in "$second" "$second" "$first" "$first" "$second"; do
    call_router /v1/completions --include -H "x-engine: $engine" -H 'content-type: application/json' \
      -d '{"model": "m", "prompt": "Hello", "max_tokens": 2}' | tr -d '\r' >"$work/answer"
    if ! grep -qxF "x-perigee-backend: $engine" "$work/answer" || ! grep -q '"choices"' "$work/answer"; then
      die "expected an answer from $engine: $(cat "$work/answer" "$work/router.log")"
    fi
  done
  # The unit's own reload command, in which systemd would fill in the pid.
  if [[ $user == perigee ]]; then
    MAINPID=$router_pid sh -c "$(sed -n 's/^ExecReload=//p' "$UNIT")"
    wait_until 10 grep -q 'version 2 is live' "$work/router.log" ||
      die "no reload: $(cat "$work/router.log")"
  fi
  kill "$router_pid"
  wait "$router_pid" || die "the router ended with status $?"
  kill "${engine_pids[@]}"
  wait "${engine_pids[@]}"
}

unit_serves_policy() {
  local command
  write_policy "$POLICY"
  echo 'routing_logic: by_header' >>"$CONFIG"
  mapfile -t command < <(sed -n 's/^ExecStart=//p' "$UNIT" | xargs printf '%s\n')
  serves_policy "$(sed -n 's/^User=//p' "$UNIT")" "${command[@]}"
}

check_clone() {
  mkdir "$work/scripts"
  write_policy "$work/scripts/by_header.lua"
  serves_policy nobody "$folder/clone/build/perigee" \
    --script-dir "$work/scripts" --routing-logic by_header
}

check_cmake_install() {
  local prefix="$work/a prefix"
  quietly cmake --install "$folder/clone/build" --prefix "$prefix"
  ! grep -v "^$prefix/" "$folder/clone/build/install_manifest.txt" || die "files outside the prefix"
  grep -qF "ExecStart=\"$prefix/bin/perigee\"" "$prefix/lib/systemd/system/perigee.service" ||
    die "the unit does not name the installed program"
  quietly "$prefix/bin/perigee" check "$prefix/share/perigee/examples/scripts"
}

check_service_by_hand() {
  ! id perigee &>/dev/null || quietly userdel perigee
  cd "$folder/clone"
  quietly documented_commands '^sudo (cmake|useradd|mkdir|cp) '
  cd /
  UNIT=/usr/local${UNIT#/usr} unit_serves_policy
  xargs --delimiter='\n' rm <"$folder/clone/build/install_manifest.txt"
  rm -r /etc/perigee
  quietly userdel perigee
}

check_package() {
  # Nothing that is installed may depend on the source or the build.
  rm -rf "$folder/clone"
  install_package
  unit_serves_policy
}

check_hardening() {
  quietly "$hardening" /usr/bin/perigee
}

check_dependencies() {
  local depends
  depends=$(dpkg-query --show --showformat='${Depends}' perigee)
  [[ $depends == *libuv1* ]] || die "the libraries are missing from: $depends"
  [[ $depends == *libluajit2-5.1-2* && $depends == *libluajit-5.1-2* ]] ||
    die "either LuaJIT should do, but it needs: $depends"
}

check_unit() {
  local remarks
  remarks=$(systemd-analyze verify --man=no "$UNIT" 2>&1) || die "$remarks"
  [[ $remarks != *perigee* ]] || die "$remarks"
}

check_manual() {
  local flags flag
  zcat /usr/share/man/man1/perigee.1.gz | groff -man -ww -Tascii -P-cbou >"$work/manual" 2>"$work/output"
  [[ ! -s $work/output ]] || die "groff: $(cat "$work/output")"
  flags=$(/usr/bin/perigee --help | grep -oP '^  \K--[a-z0-9-]+')
  for flag in $flags; do
    grep -qE -- "^ {7}$flag( |$)" "$work/manual" || die "the manual lacks $flag"
  done
}

check_users_files_stay() {
  local state=/var/lib/perigee/trace.jsonl
  quietly setpriv --reuid perigee touch "$state"
  sha256sum "$POLICY" "$state" >"$work/own"
  sha256sum "$CONFIG" >"$work/config"
  install_package
  quietly sha256sum --check "$work/own" "$work/config"
  quietly dpkg --no-triggers --remove perigee
  [[ ! -e /usr/bin/perigee ]] || die "the program was not removed"
  quietly sha256sum --check "$work/own" "$work/config"
  quietly dpkg --no-triggers --purge perigee
  [[ ! -e $CONFIG ]] || die "a purge left $CONFIG"
  quietly sha256sum --check "$work/own"
}

shield_system
TMPDIR=$folder make_work_folder
chmod 755 "$work"
cd /
# This machine may have a Perigee of its own.
quietly dpkg --no-triggers --purge perigee
rm -rf /etc/perigee /var/lib/perigee

checks=(
  clone cmake_install service_by_hand package hardening dependencies unit manual users_files_stay
)
for check in "${checks[@]}"; do
  "check_$check"
  echo "passed: ${check//_/ }"
done
echo "${#checks[@]} passed, 0 failed"
