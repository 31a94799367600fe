# shellcheck shell=bash
# On the compute node: spares a private copy its large files. A lent file is a hard link to the mirror's, with a
# read-only bind on top. So the step cannot change it, and it stays whole whatever happens to the mirror.
# TRY/lent has a line " INODE PATH" for each, which is how its record from list_tree ends.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and copies.sh share these variables

LENT_FROM=$((16 << 20))
MOST_LENT=256
# So much of the large files, the smallest first, is copied for a step that has no sibling.
COPIED_WHEN_ALONE=$((8 << 30))

# Reads "SIZE PATH" records of the large files, and prints the paths of those that need not be copied.
choose_lendable() {
  local records record path paths=() room=0
  [[ ${spec[lending]-} ]] || return 0
  [[ ${spec[lending]} != alone ]] || room=$COPIED_WHEN_ALONE
  sort -zn >by-size && mapfile -t -d '' records <by-size || return
  for record in "${records[@]}"; do
    path=${record#* }
    [[ $path != *$'\n'* && $path != "./${spec[workdir]}/"* ]] || continue
    room=$((room - ${record%% *}))
    ((room >= 0)) || paths+=("$path")
  done
  ((${#paths[@]} <= MOST_LENT)) || paths=("${paths[@]: -MOST_LENT}")
  ((${#paths[@]} == 0)) || printf '%s\0' "${paths[@]}"
}

lend_files() {
  local path paths lent=()
  mapfile -t -d '' paths <lendable
  ((${#paths[@]})) || return 0
  open_folders "$tree" || return
  for path in "${paths[@]}"; do
    if ln -PT -- "$mirror/$path" "$tree/$path" 2>/dev/null; then
      [[ -L $tree/$path ]] || lent+=("$path")
    elif [[ -f $mirror/$path ]]; then
      # Some file systems have no hard links between folders.
      cp -PT --preserve=mode,timestamps --reflink=auto -- "$mirror/$path" "$tree/$path" || return
    fi
  done
  ((${#lent[@]} == 0)) || (cd -- "$tree" && exec stat -c ' %i %n' -- "${lent[@]}") >"$try/lent"
}

lent_paths() {
  [[ ! -f $try/lent ]] || cut -d ' ' -f 3- -- "$try/lent" | tr '\n' '\0'
}

bind_lent_files() {
  local line path
  [[ -f $try/lent ]] || return 0
  while IFS= read -r line; do
    path=${line#* ./}
    add_bind "$try/out/$path" "${spec[workspace]}/$path" ro
  done <"$try/lent"
  launch+=("${spec[workspace]}/$path")
}

# A lent file whose folder the step has renamed is a result, and a result must be a file of its own.
copy_moved_lent_files() {
  local inodes records record path
  [[ -f $try/lent ]] || return 0
  inodes=$(cut -d ' ' -f 2 -- "$try/lent" | paste -sd '|') || return
  without_lent_files "$try" <"$scratch/after" >"$scratch/not-lent" || return
  grep -azE "^f( [^ ]+){4} ($inodes) " "$scratch/not-lent" >"$scratch/moved"
  mapfile -t -d '' records <"$scratch/moved"
  for record in "${records[@]}"; do
    path=$try/out/${record#* ./}
    cp -T --preserve=mode,timestamps --reflink=auto -- "$path" "$try/moving" && open_folders "${path%/*}" &&
      mv -fT -- "$try/moving" "$path" || return
  done
}
