# shellcheck shell=bash
# Results that stay on the cluster. Each is at its path in the mirror, or else waits in left/ under its checksum.
# docs/internals/left-results.md has the whole story.

# list_left WORKSPACE FOLDER...: "SIZE MTIME PATH" for each file in those of its folders.
list_left() {
  local workspace=$1 folder said
  shift
  for folder; do
    # A folder that cannot be looked at is not one that is gone.
    if ! said=$(LC_ALL=C stat -- "$workspace/$folder" 2>&1); then
      [[ $said == *'No such file or directory' ]] && continue
      echo "$said" >&2 && return 1
    fi
    find -P "$workspace/$folder" -ignore_readdir_race -type f -printf "%s %T@ $folder/%P\\0"
  done
}

# checksum_files WORKSPACE: for each path on standard input its checksum, or nothing if it has gone.
checksum_files() {
  local path
  while IFS= read -r -d '' path; do
    [[ ! -f $1/$path ]] || checksum <"$1/$path"
    printf '\0'
  done
}

# take_left WORKSPACE STAYS: reads a checksum, a size and a step's file, again and again, and moves each file to left/.
# With STAYS it keeps its old name too, if it can. Prints the checksums that are not in left/ afterwards.
take_left() {
  local sum size file taken=()
  mkdir -p -- "$1/left"
  cd -- "$1/left" || return
  touch ../has-left || :
  while read -r -d '' sum && read -r -d '' size && IFS= read -r -d '' file; do
    if [[ -f $file && ! -L $file && $(stat -c %s -- "$file") == "$size" ]]; then
      [[ -w ${file%/*} ]] || chmod u+w -- "${file%/*}"
      if [[ $file -ef $sum ]]; then
        [[ $2 ]] || rm -f -- "$file"
      elif [[ ! $2 ]] || ! ln -fT -- "$file" "$sum" 2>/dev/null; then
        mv -fT -- "$file" "$sum"
      fi
    fi
    if [[ -f $sum ]]; then taken+=("$sum"); else echo "$sum"; fi
  done
  # It is the only copy. Not every file system can sync a folder.
  printf '%s\0' . "${taken[@]}" | xargs -0 sync -- 2>/dev/null || :
}

# spare_left CHECKSUM PATH: in the mirror, before PATH is removed or replaced. Steps see it until then.
spare_left() {
  [[ -f $2 && ! -L $2 && ! -f ../left/$1 ]] || return 0
  mkdir -p ../left
  ln -T "$2" "../left/$1" 2>/dev/null || { chmod u+w "${2%/*}" && mv -T "$2" "../left/$1"; }
}

# place_left CHECKSUM MODE MTIME TWIN PATH: in the mirror. TWIN has the same bytes, if left/ has none.
place_left() {
  local file=../left/$1
  if [[ ! -f $file ]]; then
    mkdir -p ../left
    cp -fT --reflink=auto "$4" "../left/part.$BASHPID"
    mv -T "../left/part.$BASHPID" "$file"
  fi
  chmod "$2" "$file"
  touch -c -d "@$3" "$file"
  if [[ ! -L $5 && $file -ef $5 ]]; then rm -f "$file"; else mv -fT "$file" "$5"; fi
}

# tidy_left WORKSPACE EPOCH HAS_ANY COUNT: reads COUNT names to remove from left/, then the paths of lost results.
tidy_left() {
  local names=() lost=() name job receipts=()
  shopt -s nullglob
  cd -- "$1" || return
  [[ $(<epoch) == "$2" ]] || { echo 'the mirror has been listed anew' >&2 && return 1; }
  (($4 == 0)) || mapfile -t -d '' -n "$4" names
  mapfile -t -d '' lost
  # A job that is still to be published, or fetched again, has no placeholders yet.
  for job in jobs/*/; do
    [[ -e $job/fetched ]] || receipts+=("$job"try-*/receip[t])
  done
  for name in "${names[@]}"; do
    grep -qsaF -- "$name" /dev/null "${receipts[@]}" || rm -f -- "left/$name"
  done
  # For gc. It is touched each time, so that no purge by age takes it before the results.
  if [[ $3 ]]; then touch has-left || :; else rm -f has-left; fi
  if ((${#lost[@]})); then printf '%s\0' "${lost[@]}" >lacking; else rm -f lacking; fi
}
