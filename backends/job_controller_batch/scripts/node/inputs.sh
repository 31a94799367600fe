# shellcheck shell=bash
# On the compute node: waits until the mirror looks here as it does on the login node.
# shellcheck disable=SC2154 # wrapper.sh sets spec, scratch, try and workspace_folder

# In bytes of the list of changes.
LONG_CHECK=50000

# Sets `late` to the paths that never came, and fails if there are any.
await_inputs() {
  late=()
  if [[ ${spec[fixed_wait]} ]]; then
    sleep "${spec[fixed_wait]}"
    return 0
  fi
  local deadline=$((SECONDS + spec[sync_timeout] + 1)) pauses=(0.02 0.05 0.1 0.2 0.5 1) round=0
  until inputs_are_there && mirror_is_untouched && no_result_is_lost; do
    ((SECONDS < deadline)) && [[ ! $interrupted ]] || return 1
    # The controller sends again what the site has purged.
    ((round != 5)) || signal stale
    sleep "${pauses[round < 5 ? round : 5]}"
    round=$((round + 1))
  done
}

# Checks each change that no earlier step on this node has checked.
inputs_are_there() {
  local marker=$workspace_folder/seen/$HOSTNAME from to=${spec[changes_to]}
  read_marker
  ((to - from < LONG_CHECK)) || await_other_check
  ((from < to)) || return 0

  late=('the list of changes')
  local records record path files=() sums=() length due=$((to - from))
  local -A expected=()
  tail -c "+$((from + 1))" -- "$workspace_folder/changes" >"$scratch/changes" 2>/dev/null || return
  ((due < LONG_CHECK)) || drop_arrived_changes 2>/dev/null
  mapfile -t -d '' records <"$scratch/changes"
  # A later change, which this step may or may not see, replaces an earlier one of the same path.
  for record in "${records[@]}"; do
    path=./${record#* ./}
    ((due <= 0)) && [[ ! ${expected[$path]-} ]] || expected[$path]=${record%% ./*}
    length=${#record}
    due=$((due - length - 1))
  done
  ((due <= 0)) || return

  for path in "${!expected[@]}"; do
    record=${expected[$path]}
    [[ $record != x* ]] || continue
    files+=("$path")
    [[ $record == *- ]] || sums+=("$path")
  done
  refresh_folders "${!expected[@]}"
  compare_inputs || return
  read_marker
  # In place and of one length: a step that found the marker empty would check everything again.
  ((from >= to)) || printf '%s %20s\n' "${spec[epoch]}" "$to" 2>/dev/null 1<>"$marker" || :
}

# Bash is slow to loop over a long list. Of its first `due` bytes, this keeps only the last change of each path, and
# only if a look at its type and size does not settle it. A failure leaves the list as it was.
drop_arrived_changes() {
  local list=$scratch/changes folders rest
  (($(stat -c %s -- "$list") >= due)) && head -c "$due" -- "$list" >"$list.due" || return
  tac -s '' -- "$list.due" | sort -zsu -t ' ' -k 4 | sort -z >"$list.last" || return
  cut -z -d ' ' -f 4- -- "$list.last" >"$list.paths" || return
  mapfile -t -d '' folders < <(sed -z 's|[^/]*$||' -- "$list.paths" | sort -zu)
  refresh_folders "${folders[@]}"
  describe_in_mirror <"$list.paths" | sort -z >"$list.found"
  comm -z -23 -- "$list.last" "$list.found" >"$list.rest" && rest=$(stat -c %s -- "$list.rest") || return
  tail -c "+$((due + 1))" <"$list" >>"$list.rest" && mv -- "$list.rest" "$list" && due=$rest
}

# For each path on standard input that is there, prints a change with no checksum.
describe_in_mirror() (
  cd -- "$workspace_folder/mirror" || exit
  # shellcheck disable=SC2016
  exec xargs -0 sh -c 'exec find "$@" -maxdepth 0 -type d -printf "d 0 - %p\\0" -o -printf "%y %s - %p\\0"' find
)

# refresh_folders PATH...: those above the paths.
# NFS remembers for up to a minute that a name was there, or was not. Opening its folder makes it ask again,
# but only by the folder's own name, and not as "folder/.".
refresh_folders() {
  local folder above rest
  local -A folders=() opened=()
  for folder in "${@%/*}"; do folders[$folder]=1; done
  for folder in "${!folders[@]}"; do
    above=$workspace_folder rest=mirror${folder#.}/
    while [[ $rest ]]; do
      above+=/${rest%%/*} rest=${rest#*/}
      [[ ${opened[$above]-} ]] || : <"$above/"
      opened[$above]=1
    done
  done
} 2>/dev/null

# Sets `from` to where in the list of changes this node's checks have got to.
read_marker() {
  local epoch=''
  [[ ! -f $marker ]] || read -r epoch from <"$marker"
  [[ $epoch == "${spec[epoch]}" && $from =~ ^[0-9]+$ ]] && ((from > spec[changes_from])) ||
    from=${spec[changes_from]}
}

# Of steps that start together, one makes a long check for all. It is no lock: at worst several do.
await_other_check() {
  local checker='' patience=$(((to - from) / 2000))
  [[ ! -f $marker.checker ]] || read -r checker <"$marker.checker"
  while ((from < to && patience--)) && [[ $checker != "$BASHPID" && ! $interrupted ]] &&
    kill -0 "$checker" 2>/dev/null; do
    sleep 0.1
    read_marker
  done
  ((from >= to)) || printf '%20s\n' "$BASHPID" 2>/dev/null 1<>"$marker.checker" || :
}

compare_inputs() {
  late=()
  ((${#files[@]})) || return 0
  local -A sizes=() checksums=()
  (
    cd -- "$workspace_folder/mirror" || exit
    printf '%s\0' "${files[@]}" | describe_in_mirror
    ((${#sums[@]} == 0)) || printf '%s\0' "${sums[@]}" | xargs -0 sha256sum -z
  ) >"$scratch/found" 2>/dev/null
  mapfile -t -d '' records <"$scratch/found"
  for record in "${records[@]}"; do
    if [[ $record == ?\ * ]]; then
      sizes[./${record#* ./}]=${record%% - ./*}
    else
      checksums[./${record#* ./}]=${record%% *}
    fi
  done
  for path in "${files[@]}"; do
    [[ "${sizes[$path]-} ${checksums[$path]:--}" == "${expected[$path]}" ]] || late+=("$path")
  done
  ((${#late[@]} == 0))
}

# A result that was left on the cluster cannot be sent again.
no_result_is_lost() {
  : 2>/dev/null <"$workspace_folder/" # makes NFS ask again
  [[ -e $workspace_folder/lacking ]] || return 0
  mapfile -t -d '' late 2>/dev/null <"$workspace_folder/lacking"
  return 1
}

# A purge while the job waited in the queue shows in a folder's mtime.
mirror_is_untouched() {
  local surveyed=$workspace_folder/surveyed age=${spec[survey_age]}
  # The larger the mirror, the longer one look serves for all steps.
  ((age == 0)) || [[ ! $(find "$surveyed" -newermt "-$age seconds" 2>/dev/null) ]] || return 0
  late=('./')
  [[ -d $workspace_folder/mirror ]] || return
  mapfile -t -d '' late < <(
    find -P "$workspace_folder/mirror" -type d -newer "$workspace_folder/stamp" -printf './%P\0' -quit 2>/dev/null
  )
  ((${#late[@]} == 0)) || return
  ((age == 0)) || touch -- "$surveyed"
}
