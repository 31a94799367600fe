# shellcheck shell=bash
# Large inputs. cache_*_files read "ENTRY MODE MTIME PATH" records that end in NUL.
# No file is ever a hard link to an entry: it would share its mtime, and be one file with every equal input.
# shellcheck disable=SC2154 # in_cache sets cache_group

# Sets `entry`, `mode`, `mtime` and `path`.
cache_read_input() {
  read -r -d ' ' entry && read -r -d ' ' mode && read -r -d ' ' mtime && IFS= read -r -d '' path
}

# cache_has_sum FILE SHA256
cache_has_sum() {
  [[ -f $1 && ! -L $1 && $(checksum <"$1") == "$2" ]]
}

# cache_note_use ENTRY JOBS: the reference is named like the workspace's folder.
cache_note_use() {
  local workspace=${2%/*}
  { echo "$2" >"entries/$1/refs/${workspace##*/}" && touch "entries/$1/used"; } 2>/dev/null || :
}

# cache_clear_way FOLDER PATH: makes real folders above PATH, and removes what is at it.
cache_clear_way() {
  local place=$1 rest=$2
  while [[ $rest == */* ]]; do
    place+=/${rest%%/*} rest=${rest#*/}
    [[ -d $place && ! -L $place ]] || rm -f -- "$place"
  done
  mkdir -p -- "$place" && remove_tree "$place/$rest"
}

# cache_copy FROM TO MODE MTIME
cache_copy() {
  cp -T --reflink=auto -- "$1" "$2" && chmod "00$3" -- "$2" && touch -m -d "@$4" -- "$2"
}

# cache_place_files INCOMING JOBS: prints 1 for each file that is now in place, and 0 for the others.
cache_place_files() {
  local entry mode mtime path
  while cache_read_input; do
    if [[ -f entries/$entry/data ]] && cache_clear_way "$1" "$path"; then
      cache_note_use "$entry" "$2"
      if cache_copy "entries/$entry/data" "$1/$path" "$mode" "$mtime"; then
        cache_has_sum "$1/$path" "${entry#*-}" && printf 1 && continue
        # Nothing reads an input from the cache itself, so a damaged one can go without its lock.
        [[ ! -r $1/$path ]] || rm -f "entries/$entry/data"
      fi
      rm -f -- "$1/$path"
    fi
    printf 0
  done
}

# cache_add_files INCOMING JOBS HOLDER: adds those that arrived whole.
cache_add_files() {
  local entry mode mtime path own
  while cache_read_input; do
    own=locks/$entry/$3
    [[ -f $1/$path && ! -L $1/$path && -d $own ]] || continue
    [[ ! $cache_group ]] || mode=440
    # What is checked is the cache's own copy, which no later upload can replace.
    cache_copy "$1/$path" "$own/data" "$mode" "$mtime" || continue
    cache_has_sum "$own/data" "${entry#*-}" || continue
    # Others have no business with the names in a workspace.
    if [[ $cache_group ]]; then : >"$own/label"; else printf %s "${path##*/}" >"$own/label"; fi
    cache_publish "$3" "$entry" label data
    cache_note_use "$entry" "$2"
  done
}
