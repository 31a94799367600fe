# shellcheck shell=bash
# On the compute node: what one step has found out about the node, kept so that later steps need not find it again.
# shellcheck disable=SC2154 # wrapper.sh sets shared

FINDING_LIFETIME=86400

# remember TOPIC CIRCUMSTANCES FINDING: a step that cannot write it down has lost nothing.
remember() {
  local file=${shared[nodes]-}/$HOSTNAME.$1
  [[ ${shared[nodes]-} ]] || return 0
  {
    mkdir -p -- "${shared[nodes]}" &&
      printf 'made=%(%s)T\0circumstances=%s\0finding=%s\0end=\0' -1 "$2" "$3" >"$file.$BASHPID" &&
      mv -fT -- "$file.$BASHPID" "$file"
  } 2>/dev/null || :
}

# recall TOPIC COMMAND...: sets `finding`, if the command still prints the circumstances in which it was made.
recall() {
  local -A kept=()
  local now
  [[ ${shared[nodes]-} ]] && read_fields kept "${shared[nodes]}/$HOSTNAME.$1" || return
  printf -v now '%(%s)T' -1
  [[ ${kept[made]} =~ ^[0-9]+$ ]] && ((now - kept[made] < FINDING_LIFETIME)) || return
  [[ ${kept[circumstances]} == "$("${@:2}")" ]] || return
  # shellcheck disable=SC2034 # for the caller
  finding=${kept[finding]}
}
