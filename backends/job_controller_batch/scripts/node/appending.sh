# shellcheck shell=bash
# On the compute node: what the step finds in each file of the `append` setting. All after that is its own tail.
# shellcheck disable=SC2154 # wrapper.sh sets spec, scope, scratch, try and workspace_folder

# record_bases MODE: writes a receipt's `base` records to SCRATCH/bases, once the view is prepared.
record_bases() {
  [[ ${spec[append]} ]] || return 0
  local path paths file size sum
  mapfile -t paths <<<"${spec[append]}"
  remove_tree "$scratch/pinned" || return
  for path in "${paths[@]}"; do
    if [[ $scope && ./$path == "$scope"/* ]]; then
      file=$try/out/$path
    elif [[ $1 == overlay ]]; then
      pin "$path" || return
      file=$scratch/pinned/$path
    else
      continue
    fi
    [[ -f $file && ! -L $file ]] || file=/dev/null
    size=$(stat -c %s -- "$file") && sum=$(checksum <"$file") || return
    printf 'base=%s %s %s\0' "$size" "$sum" "$path"
  done >"$scratch/bases" || return
  [[ ! -d $scratch/pinned ]] || give_group_of "$workspace_folder/mirror" "$scratch/pinned"
}

# pin PATH: an overlay shows a sibling's tail as soon as the mirror has it. A layer in between holds the file still.
pin() {
  local names name from=$workspace_folder/mirror to=$scratch/pinned attempt
  mkdir -p -- "$to" && IFS=/ read -r -a names <<<"$1" || return
  for name in "${names[@]}"; do
    from+=/$name to+=/$name
    [[ ! -L $to ]] || return 0
    [[ ! -d $to ]] || continue
    [[ ! -e $to ]] || return 0
    if [[ -d $from && ! -L $from ]]; then
      mkdir -- "$to" && chmod --reference="$from" -- "$to" && chmod u+w -- "$to" || return
    elif [[ -e $from || -L $from ]]; then
      # cp fails if the file is replaced under it.
      for attempt in 1 2 3; do
        cp -P --remove-destination --preserve=mode,timestamps -- "$from" "$to" && return
      done
      return "$attempt"
    else
      mknod -- "$to" c 0 0 # how an overlay writes down that there is nothing
      return
    fi
  done
}
