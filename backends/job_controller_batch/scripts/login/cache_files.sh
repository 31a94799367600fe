# shellcheck shell=bash
# Large inputs. cache_*_files take INCOMING JOBS and a third argument, and read "ENTRY MODE PATH" records that end in NUL.
# shellcheck disable=SC2154 # in_cache sets cache_group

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

# cache_suits_group FILE FOLDER: a project's folder is for files of the project's group.
cache_suits_group() {
  [[ ! -g $2 || $(stat -c %g -- "$1") == "$(stat -c %g -- "$2")" ]]
}

# cache_copy FROM TO MODE: a hard link shares the mode, and in a shared cache the owner, who could change it.
cache_copy() {
  [[ ! $cache_group && $(stat -c %a -- "$1") == "$3" ]] && cache_suits_group "$1" "${2%/*}" && ln -T -- "$1" "$2" && return
  cp -T --reflink=auto --preserve=timestamps -- "$1" "$2" && chmod "00$3" -- "$2"
}

# cache_place_files INCOMING JOBS: prints 1 for each file that is now in place, and 0 for the others.
cache_place_files() {
  local record entry mode path
  while IFS= read -r -d '' record; do
    entry=${record%% *} record=${record#* }
    mode=${record%% *} path=${record#* }
    if [[ -f entries/$entry/data ]] && cache_clear_way "$1" "$path"; then
      cache_note_use "$entry" "$2"
      if cache_copy "entries/$entry/data" "$1/$path" "$mode"; then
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
  local record entry mode path own
  while IFS= read -r -d '' record; do
    entry=${record%% *} record=${record#* }
    mode=${record%% *} path=${record#* }
    own=locks/$entry/$3
    [[ -f $1/$path && ! -L $1/$path && -d $own ]] || continue
    [[ ! $cache_group ]] || mode=440
    # What is checked is the cache's own link or copy, which no later upload can replace.
    cache_copy "$1/$path" "$own/data" "$mode"
    cache_has_sum "$own/data" "${entry#*-}" || continue
    # Others have no business with the names in a workspace.
    if [[ $cache_group ]]; then : >"$own/label"; else printf %s "${path##*/}" >"$own/label"; fi
    cache_publish "$3" "$entry" label data
    cache_note_use "$entry" "$2"
  done
}
