# shellcheck shell=bash
# Allocations that stay: see node/lingering.sh.

# read_claims FILE...: a line for each, which is empty if the claim is not there or not whole.
read_claims() {
  local file owner
  for file in "$@"; do
    { : <"${file%/*}/" && read -r owner <"$file"; } 2>/dev/null || owner=''
    printf '%s\n' "$owner"
  done
}

# mark_dismissed SUBMISSION...: on a full disk, taking the spec away says the same.
mark_dismissed() {
  local submission
  for submission in "$@"; do
    [[ ! -d $submission ]] || : >"$submission/dismissed" || rm -f -- "$submission/spec"
  done
}
