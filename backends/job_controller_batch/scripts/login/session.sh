# shellcheck shell=bash
# The login node's end of link/shell.py. It runs in the session's second bash: see session_start.sh.
#
# A request is the line "FUNCTION COUNT SIZE", COUNT arguments that each end in NUL, a newline, and SIZE bytes.
# The answer is the function's output, then "MARKER STATUS ERRORS" and a NUL.

serve() {
  local marker=$1 function count size arguments errors status
  exec 2>/dev/null
  umask 077
  # A function that has begun goes on to its end, even if the link does not.
  trap '' HUP

  while read -r function count size; do
    arguments=()
    ((count == 0)) || mapfile -t -d '' -n "$count" arguments
    # Without its last newline, a request that was cut short could pass for a whole one.
    read -r || exit
    { errors=$(run_request "$size" "$function" "${arguments[@]}" 2>&1 >&3 3>&-); } 3>&1
    status=$?
    ((${#errors} < 4000)) || errors=${errors:0:2000}$'\n'${errors: -2000}
    printf '%s %d %s\0' "$marker" "$status" "$errors"
  done
  exit
}

run_request() {
  local size=$1
  shift
  if ((size == 0)); then
    # A function that goes on running reads its nudges from descriptor 4.
    set -euo pipefail
    "$@" 4<&0 </dev/null
    return
  fi
  head -c "$size" | {
    (
      set -euo pipefail
      "$@"
    )
    local status=$?
    cat >/dev/null
    exit "$status"
  }
}
