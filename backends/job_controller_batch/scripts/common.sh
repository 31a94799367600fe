# shellcheck shell=bash
# Functions that both the login node and the wrapper use. They need bash 4.4, coreutils and findutils.

# remove_tree PATH: removes what it can, follows no link, and fails if something is left.
# What a network file system refuses now (.nfs* and .panfs* files, stale handles) is left for a later call.
remove_tree() {
  rm -rf --one-file-system -- "$1" 2>/dev/null && return
  # find changes each folder before it enters it. -execdir needs a PATH with no relative part.
  PATH=/usr/bin:/bin find -P "$1" -xdev -type d ! -perm -u=rwx -execdir chmod u+rwx {} \; 2>/dev/null || :
  rm -rf --one-file-system -- "$1" 2>/dev/null || :
  [[ ! -e $1 && ! -L $1 ]]
}

# refusal_of_room FOLDER: if its disk or quota is full, prints the system's words for that. Otherwise it fails.
# df knows nothing of quotas, and zeros take no room on a disk that compresses.
refusal_of_room() {
  local probe=$1/room.$BASHPID said
  said=$(head -c 262144 /dev/urandom 2>&1 >"$probe")
  rm -f -- "$probe"
  [[ $said =~ No\ space\ left\ on\ device|Disk\ quota\ exceeded ]] && printf '%s' "${BASH_REMATCH[0]}"
}

# give_group_of FOLDER TREE: if the folder hands its group down, as a project's does, all in the tree gets that
# group and hands it down too. Quotas are counted by it.
give_group_of() {
  local group
  [[ -g $1 && -d $2 ]] && group=$(stat -c %g -- "$1") || return 0
  find -P "$2" ! -gid "$group" -exec chgrp -h "+$group" {} + 2>/dev/null || :
  find -P "$2" -type d ! -perm -g=s -exec chmod g+s {} + 2>/dev/null || :
}

# list_tree FOLDER PATH: a sorted record for each thing at or under PATH, which starts with "./".
# The record changes whenever the thing does. What its owner could not read is made readable afterwards.
# Nothing else is changed, or a step would see it, and the next list would take it for the step's doing.
list_tree() (
  cd -- "$1" || exit
  find -P "$2" -printf '%y %m %s %T@ %C@ %i %p\0' \
    \( -type d ! -perm -u=rx -exec chmod u+rx {} \; -o -type f ! -perm -u=r -exec chmod u+r {} \; \) |
    sort -z
)

# The SHA-256 of standard input. Where there is an openssl, it is several times as fast as coreutils.
checksum() {
  local line
  if type -P openssl >/dev/null && openssl dgst -sha256 </dev/null &>/dev/null; then
    line=$(openssl dgst -sha256 -r) || return
  else
    line=$(sha256sum) || return
  fi
  printf '%s' "${line:0:64}"
}

# describe_writes FOLDER: turns the caller's `records`, from list_tree, into those of a receipt.
# It works on whole lists, since a loop over thousands of files takes bash seconds.
describe_writes() {
  local first=0 end=${#records[@]} files sizes index path sum IFS=+
  ((end)) || return 0
  printf 'entry %s\0' "${records[@]}" || return
  # Sorted by type, the files are in one run.
  while ((first < end)) && [[ ${records[first]} != f* ]]; do first=$((first + 1)); done
  while ((first < end)) && [[ ${records[end - 1]} != f* ]]; do end=$((end - 1)); done
  ((first < end)) || return 0
  files=("${records[@]:first:end-first}")
  sizes=("${files[@]#f * }") && sizes=("${sizes[@]%% *}")
  written_bytes=$((${written_bytes:-0} + ${sizes[*]}))
  [[ ! ${sizes[*]} =~ [0-9]{7} ]] || for index in "${!sizes[@]}"; do
    ((sizes[index] >= 8388608)) || continue
    path=./${files[index]#* ./}
    unset 'files[index]'
    sum=$(checksum <"$1/$path") && printf '%s  %s\0' "$sum" "$path" || return
    (($(stat -c '%b * %B' -- "$1/$path") * 10 > sizes[index] * 9)) || printf 'sparse=yes\0'
  done
  if ((${#files[@]} > 20)); then
    printf '%s\0' "${files[@]}" | cut -z -d ' ' -f 7- | (cd -- "$1" && exec xargs -0 sha256sum -z)
  elif ((${#files[@]})); then
    files=("${files[@]#* ./}")
    (cd -- "$1" && exec sha256sum -z "${files[@]/#/./}")
  fi
}

# describe_changes TRY PATH TEMPORARY: a receipt's records for what differs from TRY/before, under PATH in TRY/out.
# Lists go through files because bash reads a pipe one byte at a time.
describe_changes() {
  list_tree "$1/out" "$2" >"$3/after" || return
  comm -z -13 "$1/before" "$3/after" | without_lent_files "$1" >"$3/changed" || return
  local records before deleted
  mapfile -t -d '' records <"$3/changed"
  describe_writes "$1/out" || return
  mapfile -t -d '' -n 2 before <"$1/before"
  ((${#before[@]} > 1)) || return 0
  printf 'seeded=yes\0'
  paths_of <"$3/after" >"$3/paths" || return
  paths_of <"$1/before" | comm -z -23 - "$3/paths" >"$3/deleted" || return
  mapfile -t -d '' deleted <"$3/deleted"
  ((${#deleted[@]} == 0)) || printf 'deleted %s\0' "${deleted[@]}"
}

# without_lent_files TRY: filters records. Each new link to a lent file changes its ctime, and that is no write.
without_lent_files() {
  if [[ -s $1/lent ]]; then grep -azvFf "$1/lent" || (($? == 1)); else cat; fi
}

paths_of() {
  cut -z -d ' ' -f 7- | sort -z
}
