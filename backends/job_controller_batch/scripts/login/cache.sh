# shellcheck shell=bash
# The cache's folder, its locks and its entries. cache/layout.py lists the names.
# docs/internals/cache-internals.md has the protocol.

# in_cache FOLDER GROUP FUNCTION ARGUMENT...: every cache_* function is called through this one.
in_cache() {
  cache_group=$2
  shopt -s nullglob
  [[ ! $cache_group ]] || umask 007
  if [[ ! -d $1/entries || ! -d $1/locks || ! -d $1/tags || ! -d $1/work ]]; then
    mkdir -p -- "$1"
    if [[ $cache_group && -O $1 ]] && ! { chgrp -- "$cache_group" "$1" && chmod 2770 -- "$1"; }; then
      echo "Permission denied: cache.group must be one of the account's groups ($(id -Gn))" >&2
      return 1
    fi
    mkdir -p -- "$1"/{entries,locks,tags,work}
  fi
  cd -- "$1" || return
  "${@:3}"
}

# The file system's own time, so that an age is the difference of two of its stamps.
cache_now() {
  touch clock && stat -c %.6Y clock
}

# cache_lock_state NAME: sets `state` to "HOLDER BEAT", or to nothing if the lock is free.
cache_lock_state() {
  local held=("locks/$1"/*) beat=
  state=
  ((${#held[@]})) || return 0
  { read -r beat <"${held[0]}/beat"; } 2>/dev/null || :
  state="${held[0]##*/} $beat"
}

# cache_lock HOLDER [NAME DEAD]...: tries each lock once and prints its state. One in the state DEAD is broken.
cache_lock() {
  local holder=$1 draft=locks/.$1 state
  shift
  while (($#)); do
    cache_lock_state "$1"
    [[ ! $state || $state != "$2" ]] || cache_unlock "${state% *}" "$1"
    if [[ ! $state || $state == "$2" ]]; then
      mkdir -p "$draft/$holder"
      echo 0 >"$draft/$holder/beat"
      # rename(2) replaces no folder that has something in it. Its status is ignored: NFS may answer a
      # repeated request with an error although the first one worked.
      mv -T "$draft" "locks/$1" 2>/dev/null || rm -rf "$draft"
      cache_lock_state "$1"
    fi
    echo "$state"
    shift 2
  done
}

# cache_beat HOLDER BEAT NAME...: fails if one of the locks was lost.
cache_beat() {
  local name status=0
  for name in "${@:3}"; do
    echo "$2" >"locks/$name/$1/beat" || status=1
  done
  return $status
}

# cache_unlock HOLDER NAME...: the path names the holder, so a late call cannot free its successor's lock.
cache_unlock() {
  local holder=$1 name
  shift
  for name; do
    mv -T "locks/$name/$holder" "work/$holder.$name" 2>/dev/null || :
  done
  rmdir "${@/#/locks/}" 2>/dev/null || :
  rm -rf "${@/#/work/$holder.}" 2>/dev/null || :
}

# cache_publish HOLDER ENTRY PART...: the parts come from the holder's folder, which a robbed holder has lost.
cache_publish() {
  local part
  mkdir -p "entries/$2/refs" || return
  for part in "${@:3}"; do
    mv -fT "locks/$2/$1/$part" "entries/$2/$part" || [[ -d locks/$2/$1 && ! -e locks/$2/$1/$part ]] || return
  done
  touch "entries/$2/used"
}

# cache_evict HOLDER ENTRY [REFERENCE MTIME]...: drops the references that were not renewed, then the entry.
cache_evict() {
  local holder=$1 entry=$2
  shift 2
  while (($#)); do
    find "entries/$entry/refs/$1" ! -newermt "@$2" -delete 2>/dev/null || :
    shift 2
  done
  # The server refuses this while there is a reference, and refuses new references afterwards.
  rmdir "entries/$entry/refs" 2>/dev/null || [[ ! -e entries/$entry/refs ]] || return 0
  if mv -T "entries/$entry" "locks/$entry/$holder/evicted" 2>/dev/null; then
    echo evicted
  fi
}

# cache_survey: records of four fields about the entries and their references.
cache_survey() {
  printf 'now\0\0%s\0\0' "$(cache_now)"
  find entries -mindepth 1 \( -path 'entries/*/refs/*' -printf 'reference\0%P\0%T@\0%u\0' \
    -o -path 'entries/*/data*' -type f -printf 'data\0%P\0%s\0\0' \
    -o \( -name used -o ! -path 'entries/*/*' \) -printf 'used\0%P\0%T@\0\0' \) 2>/dev/null || :
  local path text job jobs
  for path in entries/*/label; do
    text=
    IFS= read -r -d '' text <"$path" || :
    printf 'label\0%s\0%s\0\0' "${path#*/}" "$text"
  done
  for path in entries/*/refs/*; do
    text=
    read -r text <"$path" || continue
    jobs=("$text")
    if [[ $text == */jobs ]]; then
      [[ ! $path -nt $text ]] || printf 'starting\0%s\0\0\0' "${path#*/}"
      jobs=("$text"/*/)
    fi
    for job in "${jobs[@]}"; do
      text=
      [[ ! -e $job/fetched ]] || continue
      [[ ! -e $job/token ]] || read -r text <"$job/token" || :
      printf 'job\0%s\0%s\0\0' "${path#*/}" "$text"
    done
  done
}

# cache_sweep MINUTES: removes what dead holders left that long ago, and what points at nothing.
cache_sweep() {
  local now path text
  now=$(cache_now)
  local old=(! -newermt "@$((${now%.*} - $1 * 60))")
  while IFS= read -r -d '' path; do
    IFS=/ read -r -a text <<<"$path"
    case $path in
    locks/.*) rm -rf "locks/${text[1]}" ;;
    locks/*) cache_unlock "${text[2]}" "${text[1]}" ;;
    tags/*) read -r text _ <"$path" && [[ -e entries/$text ]] || rm -f "$path" ;;
    entries/*) read -r text <"$path" && [[ -e $text ]] || rm -f "$path" ;;
    *) [[ $(find locks -maxdepth 2 -name "${text[1]}") ]] || remove_tree "$path" ;;
    esac || :
  done < <(
    find locks -mindepth 3 -maxdepth 3 -name beat "${old[@]}" -print0 || :
    find tags work -mindepth 1 -maxdepth 1 "${old[@]}" -print0 || :
    find entries -path 'entries/file-*/refs/*' -uid "$UID" "${old[@]}" -print0 || :
  )
}
