# shellcheck shell=bash
# On the compute node: the private copy of the mirror for `isolation: copy`. A step leaves its copy in views/ for a
# later one, which copies only what differs. A copy is taken and put back by one rename, so it has one user at a time,
# and one whose step crashed goes with that job's folder.
# Bash is too slow to loop over a workspace, so the work is done on sorted lists in SCRATCH/lists.
# shellcheck disable=SC2154 # wrapper.sh sets spec, scratch, try and workspace_folder
# shellcheck disable=SC2030,SC2031 # what reads a subshell's variables is called from that subshell

# The first slot is for the copy that has large files of its own. Steps try it first.
OWNERS_SLOT=0
OTHER_SLOTS=(1 2 3 4)
# A mirror below both is quicker to copy whole than to compare.
SMALL_ENTRIES=500
SMALL_BYTES=$((4 << 20))

# TRY/out becomes a copy of the mirror, and TRY/before its listing.
make_copy() {
  [[ ! -e $try/scope ]] || rm -- "$try/scope" || return
  if mirror_is_small; then seed .; else make_copy_to_keep; fi
}

mirror_is_small() {
  local sizes IFS=+
  mapfile -t -n "$SMALL_ENTRIES" sizes < <(exec find -P "$workspace_folder/mirror" -printf '%s\n' 2>/dev/null)
  ((${#sizes[@]} < SMALL_ENTRIES && ${sizes[*]:-0} < SMALL_BYTES))
}

make_copy_to_keep() (
  local mirror=$workspace_folder/mirror tree=$try/out attempt
  remove_tree "$tree" && mkdir -p -- "$scratch/lists" && cd -- "$scratch/lists" || exit
  { take_kept_copy && drop_outdated_files; } 2>/dev/null || { remove_tree "$tree" && mkdir -- "$tree"; } || exit
  # It fails if the mirror changes under it, and the next time it is likely to get through.
  for attempt in 1 2 3 4 5; do
    update_copy 2>complaints && break
    ((attempt < 5)) && [[ ! $interrupted ]] || { head -n 3 complaints >&2 && exit 1; }
  done
  lend_files && set_folder_modes || exit
  list_tree "$tree" . >"$try/before" && echo . >"$try/scope"
)

take_kept_copy() {
  local kept
  for kept in "$workspace_folder"/views/*/*; do
    mv -T -- "$kept" "$try/taken" || continue
    [[ $kept != "$workspace_folder/views/$OWNERS_SLOT/"* ]] || : >"$scratch/owns-large-files"
    mv -T -- "$try/taken/tree" "$tree"
    return
  done
  return 1
}

# Those that anybody has touched since they were copied, and those that the mirror has replaced.
# Size and mtime do not tell all versions of a file apart. The list of changes does, within an epoch.
drop_outdated_files() {
  local epoch position
  read -r epoch position <"$try/taken/position" && [[ $epoch == "${spec[epoch]}" ]] || return
  tail -c "+$((position + 1))" -- "$workspace_folder/changes" | cut -z -d ' ' -f 4- | sort -zu >replaced || return
  list_tree "$tree" . | without_folders >found || return
  {
    comm -z -23 found "$try/taken/listing" | cut -z -d ' ' -f 7- &&
      paths_of <found | comm -z -12 - replaced
  } >outdated || return
  open_folders "$tree" && for_each_in "$tree" rm -f <outdated
}

# Leaves in `lendable` the large files that it has not copied.
update_copy() {
  local lister status=0
  describe_tree "$mirror" wanted &
  lister=$!
  open_folders "$tree" && describe_tree "$tree" present || status=1
  wait "$lister" && ((status == 0)) || return
  comm -z -23 present.files wanted.files | cut -z -d ' ' -f 5- | for_each_in "$tree" rm -f || return
  comm -z -23 present.folders wanted.folders | for_each_in "$tree" rm -rf --one-file-system || return
  comm -z -13 present.folders wanted.folders | for_each_in "$tree" mkdir || return
  comm -z -13 present.files wanted.files | cut -z -d ' ' -f 5- | sort -z >missing || return
  choose_lendable <wanted.large | sort -z | comm -z -12 - missing >lendable || return
  comm -z -23 missing lendable | copy_files
}

# describe_tree FOLDER NAME: writes the lists NAME.folders, NAME.modes, NAME.files and NAME.large.
describe_tree() {
  local list=$PWD/$2
  (
    cd -- "$1" && exec find -P . -type d -fprint0 "$list.folders" -fprintf "$list.modes" '%m %p\0' -o \
      -printf '%y %m %s %T@ %p\0' -type f -size "+$((LENT_FROM - 1))c" -fprintf "$list.large" '%s %p\0'
  ) | sort -z >"$list.files" && sort -z -o "$list.folders" "$list.folders"
}

copy_files() {
  local options=(-P '--preserve=mode,timestamps' --reflink=auto)
  if ((attempt == 1)); then
    for_each_in "$mirror" -P 4 -n 500 cp --parents "${options[@]}" -t "$tree"
  else
    # With --parents, cp locks itself out of a folder that is not writable.
    # shellcheck disable=SC2016
    tree=$tree for_each_in "$mirror" -P 4 -n 500 \
      sh -c 'for path; do cp -T '"${options[*]}"' "$path" "$tree/$path" || exit; done' copy
  fi
}

set_folder_modes() {
  local mode modes
  (cd -- "$tree" && exec find -P . -type d -printf '%m %p\0') | sort -z >present.modes || return
  sort -z wanted.modes | comm -z -23 - present.modes >modes || return
  [[ -s modes ]] || return 0
  modes=$(cut -z -d ' ' -f 1 modes | sort -zu | tr '\0' ' ') || return
  for mode in $modes; do
    grep -az "^$mode " modes | cut -z -d ' ' -f 2- | for_each_in "$tree" chmod "00$mode" || return
  done
}

# After describe_changes: leaves in TRY/out only what the step wrote, and offers the rest to later steps.
# It fails only if the results are no longer in place.
keep_copy() (
  local tree=$try/kept/$job_id.$try_number/tree slot slots=("${OTHER_SLOTS[@]}")
  { cd -- "$scratch/lists" && set_results_aside; } 2>/dev/null && rm -- "$try/scope" || exit 0
  mv -T -- "$try/out" "$tree" 2>/dev/null || exit 0
  mv -T -- "$try/results" "$try/out" || exit
  [[ ${spec[lending]} != alone && ! -e $scratch/owns-large-files ]] || slots=("$OWNERS_SLOT")
  {
    # No file of a kept copy may be another name of a result, or of a file of the mirror.
    open_folders "$tree" && { cat written && lent_paths; } | for_each_in "$tree" rm -f || exit 0
    cp -- "$try/before" "${tree%/*}/listing" || exit 0
    echo "${spec[epoch]} ${spec[changes_to]}" >"${tree%/*}/position" || exit 0
    # A rename onto a folder fails unless that is empty. The name within is new, so no NFS client has it cached.
    for slot in "${slots[@]}"; do
      ! mv -T -- "$try/kept" "$workspace_folder/views/$slot" || exit 0
    done
  } 2>/dev/null
  exit 0
)

set_results_aside() {
  mkdir -p -- "${tree%/*}" "$try/results" "$workspace_folder/views" || return
  comm -z -13 "$try/before" "$scratch/after" | without_lent_files "$try" >changed || return
  without_folders <changed | cut -z -d ' ' -f 7- >written || return
  { grep -az '^d' changed | cut -z -d ' ' -f 7-; sed -z 's|/[^/]*$||' written; } | sort -zu |
    for_each_in "$try/results" mkdir -p || return
  for_each_in "$try/out" cp -P --link --parents -t "$try/results" <written
}

# for_each_in FOLDER XARGS_ARGUMENT...: runs a command there on the paths on standard input, which start with ".".
for_each_in() (
  cd -- "$1" && exec xargs -r -0 "${@:2}"
)

open_folders() {
  find -P "$1" -type d ! -perm -u=rwx -exec chmod u+rwx {} \;
}

without_folders() {
  grep -azv '^d' || (($? == 1))
}
