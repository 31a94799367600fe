# shellcheck shell=bash
# On the compute node: whether an overlay may be mounted, and mounting it.
# shellcheck disable=SC2154 # wrapper.sh sets spec, scratch and workspace_folder

# What `stat -f` calls the file systems that take no part in an overlay: magic numbers, then names.
# On GPFS, BeeGFS and OceanStor's DPC the mount succeeds, and using it can crash the node.
NO_OVERLAY='47504653|bd00bd0|aad7aaea|19830326|f15f|f?fea36969|gpfs|lustre|panfs|fhgfs|beegfs|ecryptfs'
NFS='6969|nfs4?'
# These can be under an overlay, but cannot take its writes.
NO_UPPER="$NFS|65735546|fuse|fuseblk"

# Sets `file_systems` to those of the mirror, the scratch folder and the image, each as "MAGIC NAME" or empty.
read_file_systems() {
  local path paths=("$workspace_folder/mirror" "$scratch" "${spec[image]}")
  mapfile -t file_systems < <(stat -f -c '%t %T' -- "${paths[@]}" 2>/dev/null)
  ((${#file_systems[@]} != ${#paths[@]})) || return 0
  file_systems=()
  for path in "${paths[@]}"; do
    file_systems+=("$(stat -f -c '%t %T' -- "$path" 2>/dev/null)")
  done
}

# is_unfit FILE_SYSTEM KINDS: one that cannot be told is not worth the risk either.
is_unfit() {
  [[ ! $1 =~ ^[0-9a-f]+\ [^\ ] || " ${1,,} " =~ \ 0*($2)\  ]]
}

# Sets `obstacle` if no overlay is to be tried. Otherwise it sets `lent_group`, if the overlay needs one.
overlay_is_ruled_out() {
  local finding
  obstacle=''
  if is_unfit "${file_systems[0]}" "$NO_OVERLAY"; then
    describe_unfit remote_root "${file_systems[0]}"
  elif is_unfit "${file_systems[1]}" "$NO_OVERLAY|$NO_UPPER"; then
    describe_unfit node_scratch "${file_systems[1]}"
  elif [[ ${spec[isolation]} != overlay ]] && is_unfit "${file_systems[0]}" "$NFS"; then
    # The overlay holds on to the old name, and no link to the old file helps.
    obstacle='remote_root is on NFS, where an overlay loses a file that is replaced while the step runs'
  elif ! choose_lent_group; then
    obstacle="remote_root belongs to the group ${lent_group#* }, and an overlay on it needs \`sg\` and a member of that group"
  elif recall overlay describe_circumstances || recall overlay describe_circumstances "${spec[image]}"; then
    obstacle="$finding (found by an earlier step)"
  elif ! recall overlay-works describe_circumstances; then
    try_overlay
  fi
  [[ $obstacle ]]
}

# What fails although the mount succeeds, where the upper folder takes no user attributes.
# shellcheck disable=SC2016
OVERLAY_TRIAL='
  : >mounted && cd view || exit
  mv folder renamed && test -f renamed/file && test ! -e folder &&
    rm file && mkdir file && rm -r emptied && mkdir emptied && test ! -e emptied/file
'

# Sets `obstacle` if an overlay mounts and then half works. A mount that fails is left to the step's own start.
try_overlay() {
  local trial=$scratch/trial said
  if run_overlay_trial; then
    remember overlay-works "$(describe_circumstances)" yes
  elif [[ -e $trial/mounted ]]; then
    said=$(scratch=$trial last_complaint)
    obstacle="an overlay with node_scratch on ${file_systems[1]#* } cannot rename or replace folders."
    obstacle+=" Set node_scratch to a disk with user attributes, such as ext4 or XFS. $said"
    ! scratch=$trial is_lasting || remember overlay "$(describe_circumstances)" "$obstacle"
  fi
  remove_tree "$trial"
}

run_overlay_trial() {
  local group_of=$workspace_folder/mirror
  local scratch=$trial workspace_folder=$trial
  mkdir -p -- "$trial"/{upper,work,view,mirror/{folder,emptied}} && touch -- "$trial"/mirror/{,folder/,emptied/}file ||
    return
  [[ ! $lent_group ]] || give_group_of "$group_of" "$trial"
  probe overlay sh -c "$OVERLAY_TRIAL"
} 2>/dev/null

# describe_unfit SETTING FILE_SYSTEM
describe_unfit() {
  if [[ $2 ]]; then
    obstacle="$1 is on ${2#* }, where an overlay fails or can crash the node, so none is tried"
  else
    obstacle="stat cannot tell the file system of $1, so no overlay is risked"
  fi
}

# All on which it depends whether an overlay works. A reboot or a new util-linux changes it.
# Each step asks, so it costs one process: call it only in a subshell.
describe_circumstances() {
  local file value
  printf '%s\n' "$@" "${file_systems[@]:0:2}" "${shared[node_scratch]}" "$lent_group"
  for file in /proc/sys/kernel/random/boot_id /proc/sys/user/max_{user,mnt}_namespaces; do
    read -r value <"$file" && echo "$value"
  done
  hash unshare mount sg
  exec stat -L -c '%n %i %s %Z' -- "${BASH_CMDS[unshare]-}" "${BASH_CMDS[mount]-}" "${BASH_CMDS[sg]-}" "$runtime"
} 2>/dev/null

# After a step's overlay has failed with an image that starts without one: was that the node's fault, and will it last?
remember_overlay_failure() {
  if ! probe overlay true; then
    ! is_lasting || remember overlay "$(describe_circumstances)" "$(last_complaint)"
  elif ! with_image image_starts overlay; then
    ! is_lasting || remember overlay "$(describe_circumstances "${spec[image]}")" "$(last_complaint)"
  fi
}

is_lasting() {
  local said limit=''
  said=$(<"$scratch/runtime")
  [[ $said && ! $interrupted ]] || return
  # With user namespaces switched off, the kernel speaks of a lack of space.
  read -r limit 2>/dev/null </proc/sys/user/max_user_namespaces
  [[ $limit == 0 || ! ${said,,} =~ no\ space|quota|allocate|temporarily|too\ many|stale|busy|no\ such\ file|not\ exist ]]
}

# in_overlay OUTPUT COMMAND...: mounts the view as root of a user namespace, then becomes the user again.
# The paths are relative because mount options cannot hold every character.
# As a slave, the namespace gets what the automounter mounts later.
# Without `volatile`, unmounting would sync the node's whole disk. With it, a work folder serves only one mount.
in_overlay() {
  [[ ! -d work/work ]] || remove_tree work/work
  ln -sfT -- "$workspace_folder/mirror" lower || return
  # shellcheck disable=SC2016
  exec_in_mirrors_group "$1" unshare -Urm --propagation slave sh -c '
    user=$1 group=$2
    shift 2
    layers=lower
    [ ! -d pinned ] || layers=pinned:lower
    mount -t overlay overlay -o "volatile,userxattr,lowerdir=$layers,upperdir=upper,workdir=work" view || exit
    exec unshare -U --map-user="$user" --map-group="$group" "$@"
  ' overlay "$UID" "$overlay_gid" "${@:2}"
}

# A user namespace knows one group, that of the process which made it, and an overlay in it cannot change another
# group's file. So under a project's folder, the project's group is lent to that process. Sets `lent_group` to
# "GID NAME" or to nothing, and `overlay_gid`.
choose_lent_group() {
  lent_group='' overlay_gid=${GROUPS[0]}
  [[ ! -G $workspace_folder/mirror ]] || return 0
  lent_group=$(stat -c '%g %G' -- "$workspace_folder/mirror")
  overlay_gid=${lent_group%% *}
  [[ " ${GROUPS[*]} " == *" $overlay_gid "* ]] && hash sg 2>/dev/null || return
  give_group_of "$workspace_folder/mirror" "$scratch/upper"
}

# exec_in_mirrors_group OUTPUT COMMAND...: OUTPUT is a path that opens standard output anew.
# sg drops some variables, and may start the login shell with its scripts. So the command goes through a file.
exec_in_mirrors_group() {
  [[ $lent_group ]] || exec "${@:2}"
  # shellcheck disable=SC2016
  { export -p && printf 'echo $$ >in-group.pid; exec' && printf ' %q' "${@:2}" && printf ' >>%q\n' "$1"; } >in-group || return
  exec sg "${lent_group#* }" -c "exec /usr/bin/env -i --chdir=${PWD@Q} ${BASH@Q} --norc in-group" >/dev/null
}
