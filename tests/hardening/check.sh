#!/usr/bin/env bash
# usage: tests/hardening/check.sh PROGRAM
# Names each protection that PROGRAM lacks, and fails if there is one. It may be stripped.
set -euo pipefail
export LC_ALL=C

program=$1
elf=$(readelf --wide --file-header --program-headers --dynamic --dyn-syms "$program")
status=0

lacks() {
  echo "no $1"
  status=1
}

# need PROTECTION PATTERN
need() {
  grep -qE "$2" <<<"$elf" || lacks "$1"
}

need "PIE" '\(FLAGS_1\).* PIE'
need "RELRO" '^ +GNU_RELRO '
need "immediate binding" '\(FLAGS(_1)?\).*NOW'
need "non-executable stack" '^ +GNU_STACK .* RW +0'
need "stack protector" ' __stack_chk_fail(@|$)'
need "fortified calls" ' __[a-z]+_chk(@|$)'

# Only the code shows this one: a large frame grows a page at a time. Other processors have
# guards that are larger than any frame of ours, and so need no probes.
if grep -q 'Machine:.*X86-64' <<<"$elf"; then
  steps=$(objdump --disassemble --no-show-raw-insn "$program" |
    grep -oP '\ssub +.0x\K[0-9a-f]{4,8}(?=,%rsp$)' | sort -u) || true
  [[ $steps == 1000 ]] || lacks "stack clash protection"
fi
exit "$status"
