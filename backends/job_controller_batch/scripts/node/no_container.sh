# shellcheck shell=bash
# On the compute node: gives a step with no container its view at the workspace's usual path, in namespaces of its own.
# All else stays as the node has it.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and container.sh share these variables

MOST_BOUND_ENTRIES=100
# Within a stand-in, the folder that it stands in for.
ORIGINAL=.job-controller-original

# Runs as root of a user namespace, and becomes the user again. Its arguments are the user, the group, the root to
# change to, any number of FROM TO ACCESS, "--" and a command.
# shellcheck disable=SC2016
MOUNTER='
  user=$1 group=$2 root=$3
  shift 3
  until [[ $1 == -- ]]; do
    mount --no-mtab --rbind -- "$1" "$2" || exit
    [[ $3 == rw ]] || mount --no-mtab -o remount,bind,ro -- "$2" || exit
    shift 3
  done
  [[ $root == / ]] || exec unshare --root="$root" unshare -U --map-user="$user" --map-group="$group" "$@"
  exec unshare -U --map-user="$user" --map-group="$group" "$@"
'

run_without_container() {
  local runtime=$BASH file_systems mode modes obstacle lent_group='' overlay_gid
  [[ ${spec[mounts_view]-} ]] || { run_on_node; return; }
  read_file_systems
  read -r -a modes <<<"${spec[isolation]}"
  if obstacle=$(unshare -Urm unshare -U --map-user="$UID" true 2>&1); then
    for mode in "${modes[@]}"; do
      if [[ $mode != overlay ]] || ! overlay_is_ruled_out; then
        start_on_node_in "$mode" && return
        [[ ! $interrupted ]] || return
        obstacle=$(last_complaint)
      fi
      [[ $mode == "${modes[-1]}" ]] || notes+=("isolation: $mode does not work on $HOSTNAME: $obstacle")
    done
  fi
  if [[ ${modes[-1]} != copy ]]; then
    problem="The step did not start, since isolation: ${modes[-1]} does not work on $HOSTNAME: $obstacle"
    return
  fi
  notes+=("Nothing can be mounted at the workspace's usual path on $HOSTNAME: $obstacle" "${spec[moved_note]}")
  spec[lending]=''
  rm -f -- "$try/lent"
  run_on_node
}

# Fails if the step did not begin.
start_on_node_in() {
  local binds=() mounts=() launch=(launch "$BEGIN_MARKER" "${spec[start_in]}" "$job") group=${GROUPS[0]}
  local stand_in=$scratch/stand-in original place root=/ entries
  { find_mount_point && prepare_view "$1"; } 2>"$scratch/runtime" || return
  if [[ $original ]]; then
    mounts+=("$stand_in" "$original" rw)
    # A process stays under what is mounted on its root. Going up leads onto it.
    [[ $original != / ]] || root=/..
  fi
  [[ $1 != overlay ]] || group=$overlay_gid
  describe_account_environment >"$scratch/environment"
  # shellcheck disable=SC2016
  local command=(
    unshare -Urm --propagation slave "$BASH" --norc -c "$MOUNTER" view "$UID" "$group" "$root" "${mounts[@]}" --
    env -i "$BASH" --norc -c ". ${scratch@Q}/environment${LAUNCHER//\/step\//\/step\/usual-}" "${launch[@]}"
  )
  entries=("$stand_in"/*)
  [[ $1 != overlay ]] || command=(in_overlay "$STEP_OUTPUT" "${command[@]}")
  [[ $1 == overlay ]] || command=(exec "${command[@]}")
  begins "$1" "${command[@]}" || return
  note_lost_entries
}

# Sets `place` to where the view is mounted. If the node has no folder at the workspace's path, that is in a stand-in
# for the nearest folder above it, which is `original`.
find_mount_point() {
  place=${spec[workspace]} original=''
  [[ ! -d $place || ! -x $place ]] || return 0
  original=$place
  until [[ -d $original/ && -x $original/ ]]; do original=${original%/*}; done
  place=$stand_in${place#"$original"}
  original=${original:-/}
  [[ -r $original && $(stat -f -c %T -- "$original") != autofs ]] ||
    { echo "$original cannot be listed in full" >&2 && return 1; }
  remove_tree "$stand_in" && mkdir -p -- "$place" "$stand_in/$ORIGINAL" && fill_stand_in || return
  if [[ -w $original ]]; then chmod 755 -- "$stand_in"; else chmod 555 -- "$stand_in"; fi
}

# A bind keeps a path real, and a link costs nothing. /home may have thousands of entries.
fill_stand_in() {
  local entry name entries=("${original%/}"/*) folders=() links=()
  mounts+=("$original" "$stand_in/$ORIGINAL" rw)
  for entry in "${entries[@]}"; do
    name=${entry##*/}
    if [[ -e $stand_in/$name ]]; then
      continue
    elif ((${#entries[@]} > MOST_BOUND_ENTRIES)) && [[ $HOME/ != "$entry"/* ]]; then
      links+=("$ORIGINAL/$name")
    elif [[ -L $entry ]]; then
      cp -P -- "$entry" "$stand_in" || return
    elif [[ -d $entry ]]; then
      folders+=("$stand_in/$name")
      mounts+=("$entry" "$stand_in/$name" rw)
    else
      links+=("$ORIGINAL/$name")
    fi
  done
  ((${#folders[@]} == 0)) || mkdir -- "${folders[@]}" || return
  ((${#links[@]} == 0)) || printf '%s\0' "${links[@]}" | xargs -0 ln -s -t "$stand_in" --
}

note_lost_entries() {
  local now=("$stand_in"/*)
  [[ $original && $original != /tmp && ${now[*]} != "${entries[*]}" ]] || return 0
  notes+=("What the step added to $original itself was not kept. Write in the workspace, or in a folder that exists.")
}
