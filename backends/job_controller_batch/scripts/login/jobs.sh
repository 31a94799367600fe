# shellcheck shell=bash
# The folders of jobs: making them, reading them, and removing them.

# write_files SIZE FOLDER...: makes the folders, then writes the files on standard input, each given as
# its path and its content in printf's %b form.
write_files() {
  local size=$1 words index list
  shift
  mkdir -p -- "$@"
  list=$1/files.$BASHPID
  cat >"$list"
  index=$(stat -c %s -- "$list")
  mapfile -t -d '' words <"$list"
  rm -f -- "$list"
  ((index == size))
  for ((index = 0; index < ${#words[@]}; index += 2)); do
    printf '%b' "${words[index + 1]}" >"${words[index]}"
  done
}

# watch_signals FOLDER: prints the names that appear in it, and an empty line after each batch or every few seconds.
# It starts no process, and looks less often the longer nothing happens. A line on descriptor 4 counts as news.
watch_signals() {
  local listing previous='' name quiet=0 unsaid=5000 pause seconds status
  local -A known=()
  shopt -s nullglob
  while :; do
    listing=("$1"/*)
    if [[ ${listing[*]} != "$previous" ]]; then
      previous=${listing[*]}
      for name in "${listing[@]##*/}"; do
        [[ ${known[$name]-} ]] || { printf '%s\n' "$name" && known[$name]=1 quiet=0 unsaid=5000; }
      done
      ((${#listing[@]})) || known=()
    fi
    ((unsaid < 5000)) || { echo && unsaid=0; }
    pause=$((20 + ${#listing[@]} / 5 + quiet / 40))
    ((pause < 2000)) || pause=2000
    printf -v seconds '%d.%03d' $((pause / 1000)) $((pause % 1000))
    status=0
    read -r -u 4 -t "$seconds" || status=$?
    ((status == 0 || status > 128)) || return 0
    quiet=$((status ? quiet + pause : 0)) unsaid=$((unsaid + pause))
  done
}

# list_signals FOLDER: the names that are in it now.
list_signals() {
  shopt -s nullglob
  local listing=("$1"/*)
  ((${#listing[@]} == 0)) || printf '%s\n' "${listing[@]##*/}"
}

# latest_try JOB FIRST: sets `try` to the number of the job's last start, and to no less than FIRST.
latest_try() {
  local folder
  try=$2
  for folder in "$1"/try-*; do
    [[ ! -d $folder ]] || ((${folder##*-} < try)) || try=${folder##*-}
  done
}

# A carried job that is evicted as it ends starts again, and the next try's results may take the place of its own.
try_with_receipt() {
  latest_try "$1" "$2"
  [[ -f $1/try-$try/receipt && ! -f $1/try-$2/receipt ]] || try=$2
}

# read_ends BOUNDARY (JOB TRY OUTPUT_FILE SALVAGE)...: for each job its try, the end of that file, and its receipt.
# With SALVAGE set, a job that has left no receipt gets one that is made from its folder.
read_ends() {
  local boundary=$1 try
  shift
  while (($#)); do
    try=$2
    if [[ $try == '>='* ]]; then latest_try "$1" "${try#>=}"; else try_with_receipt "$1" "$try"; fi
    printf '%s%s' "$try" "$boundary"
    read_scheduler_output "$3"
    printf '%s' "$boundary"
    if [[ -f $1/try-$try/receipt ]]; then
      cat -- "$1/try-$try/receipt" || :
    elif [[ -s $1/results.tar ]]; then
      # The scheduler has carried them here, and no controller has unpacked them.
      tar -xOf - --occurrence "try-$try/receipt" <"$1/results.tar" 2>/dev/null || :
    elif [[ $4 ]]; then
      salvage "$1" "$1/try-$try"
    fi
    printf '%s' "$boundary"
    shift 4
  done
}

salvage() {
  local temporary refusal
  printf 'job-controller receipt 1\0salvaged=yes\0'
  [[ -d $1 ]] || printf 'note=%s\0' "The job's folder $1 has gone."
  if [[ -d $1 ]] && ! refusal=$(head -c 8192 /dev/zero 2>&1 >"$1/room"); then
    printf 'note=%s\0' "Nothing can be written in $1: ${refusal##*: }"
    ! refusal_of_room "$1" >/dev/null || printf 'full=remote_root\0'
  fi
  [[ ! -s $2/log ]] || printf 'log=yes\0'
  if [[ -f $2/scope && -f $2/before ]]; then
    temporary=$(mktemp -d)
    describe_changes "$2" "$(<"$2/scope")" "$temporary" || printf 'problem=%s\0' 'its files cannot be listed'
    rm -rf -- "$temporary"
  fi
  printf 'end\0'
}

# read_log JOB FIRST_TRY OFFSET LENGTH: the log's size on one line, then that part of it.
read_log() {
  local try
  latest_try "$1" "$2"
  [[ -f $1/try-$try/log ]] || { echo 0 && return; }
  stat -c %s -- "$1/try-$try/log"
  dd if="$1/try-$try/log" iflag=skip_bytes,count_bytes skip="$3" count="$4" bs=64k status=none
}

# release_jobs TRASH EXPIRING SECONDS SIGNALS (FATE PATH)...: FATE is trash, expire or keep.
# If a folder is to expire and there is no room, it goes at once, and "full" is printed.
release_jobs() {
  local trash=$1 expiring=$2 seconds=$3 signals=$4 names=() going=() signal is_full=''
  local -A released=()
  shift 4
  if [[ " $* " == *' expire '* ]] && refusal_of_room "${trash%/*}" >/dev/null; then
    is_full=yes && echo full
  else
    mkdir -p -- "$trash" "$expiring"
  fi
  while (($#)); do
    released[${2##*/}]=1
    if [[ $is_full && $1 != keep ]]; then
      remove_tree "$2" || :
    elif [[ -d $2 && $1 == trash ]]; then
      : >"$2/fetched" || :
      going+=("$2")
    elif [[ -d $2 ]]; then
      remove_tree "$2/secrets"
      if [[ $1 == expire ]]; then
        : >"$2/fetched"
        ln -sfT -- "$2" "$expiring/${2##*/}"
        touch -h -d "+$seconds seconds" -- "$expiring/${2##*/}"
      fi
    fi
    shift 2
  done
  names=("${going[@]}")
  for_all mv --backup=numbered -t "$trash"
  for signal in "$signals"/*; do
    signal=${signal##*/}
    [[ ! ${released[${signal%%.*}]-} ]] || names+=("$signals/$signal")
  done
  for_all rm -f
}

# sweep TRASH EXPIRING WORKSPACES: removes what is due. Prints "left" if some of it would not go, and the seconds
# until each kept folder is due.
sweep() {
  local now link due folder
  shopt -s nullglob
  printf -v now '%(%s)T' -1
  [[ ! -d $2 ]] || find -P "$2" -type l -printf '%Ts %f\n' | while read -r due link; do
    if ((due > now)); then
      echo $((due - now))
      continue
    fi
    folder=$(readlink -- "$2/$link") || continue
    if is_kept_folder "$folder" "$3" "$link"; then
      mv --backup=numbered -t "$1" -- "$folder" || continue
    fi
    rm -f -- "$2/$link"
  done
  # A kept copy that no step has taken for a day. A step that takes it just now wins the rename, or makes a new one.
  for folder in "$3"/*/views; do
    find -P "$folder" -mindepth 2 -maxdepth 2 -mmin +1440 -exec mv --backup=numbered -t "$1" {} + 2>/dev/null || :
  done
  local names=("$1"/*)
  for_all rm -rf --one-file-system -- 2>/dev/null || :
  for folder in "$1"/*; do
    remove_tree "$folder" || echo left
  done
}

# is_kept_folder FOLDER WORKSPACES JOB: is it that job's, with its results fetched?
is_kept_folder() {
  [[ $1 == "$2"/*/jobs/"$3" && $1 != */../* && -f $1/fetched ]]
}

# make_room TRASH EXPIRING WORKSPACES: removes the trash, failed jobs' folders and kept copies now.
make_room() {
  local link folder
  shopt -s nullglob
  for link in "$2"/*; do
    folder=$(readlink -- "$link") || continue
    ! is_kept_folder "$folder" "$3" "${link##*/}" || remove_tree "$folder" || continue
    rm -f -- "$link"
  done
  # A step may be taking a kept copy at this moment, so that leaves by one rename.
  mkdir -p -- "$1" || :
  for folder in "$3"/*/views/*; do
    mv --backup=numbered -t "$1/" -- "$folder" || :
  done
  for folder in "$1"/*; do
    remove_tree "$folder" || :
  done
}

# measure_room ROOT WORKSPACES SECONDS: "KIB<tab>PATH" for the parts of ROOT, an empty record, and the same for the
# largest files of the workspaces. What takes longer than SECONDS to measure is left out.
measure_room() {
  shopt -s nullglob
  timeout "$3" du -0skx -- "$2"/*/{mirror,incoming,jobs,views} "$1"/* 2>/dev/null || :
  printf '\0'
  timeout "$3" find -P "$2" -xdev -type f -size +1M -printf '%k\t%p\0' 2>/dev/null | sort -zrn | head -z -n 3 || :
}
