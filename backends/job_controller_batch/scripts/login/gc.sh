# shellcheck shell=bash
# The folders of workspaces and controllers that nobody has used for long.

# gc_unfetched WORKSPACE: sets `unfetched` to the job folders that are live, or whose results are not home.
gc_unfetched() {
  local job
  unfetched=()
  for job in "$1"/jobs/*/; do
    [[ -e $job/fetched ]] || unfetched+=("$job")
  done
}

# gc_last_use FOLDER: the newest of the times that mark a submit or a job's end.
gc_last_use() {
  { find "$1" "$1"/{used,incoming,jobs,signals} "$1"/jobs/*/fetched -maxdepth 0 -printf '%T@\n' || :; } |
    sort -n | tail -n 1
}

# gc_survey PRIVATE WORKSPACES CONTROLLERS: the time, then for each folder its path, last use, size,
# number of unfetched jobs, whether it has left results, and the workspace's path on the controller's machine.
gc_survey() {
  shopt -s nullglob
  local folder job unfetched size left text tokens=()
  touch "$1/clock"
  printf '%s\0' "$(stat -c %.9Y "$1/clock")"
  for folder in "$2"/* "$3"/*; do
    gc_unfetched "$folder"
    for job in "${unfetched[@]}"; do
      [[ ! -s $job/token ]] || tokens+=("$(<"$job/token")")
    done
    # A controller's jobs are in the workspaces' folders, which came first.
    for text in "${tokens[@]}"; do
      [[ ! -e $folder/submissions/$text ]] || unfetched+=("$text")
    done
    size=$(du -sxb -- "$folder") || :
    left='' text=''
    [[ ! -e $folder/has-left ]] || left=yes
    [[ ! -e $folder/path ]] || IFS= read -r -d '' text <"$folder/path" || :
    printf '%s\0' "$folder" "$(gc_last_use "$folder")" "${size%%[!0-9]*}" "${#unfetched[@]}" "$left" "$text"
  done
}

# gc_remove FOLDER LAST_USE TRASH: prints "removed", unless the folder was used since the survey.
gc_remove() {
  shopt -s nullglob
  local aside=$1.$HOSTNAME.$BASHPID unfetched
  gc_unfetched "$1"
  [[ ${#unfetched[@]} == 0 && $(gc_last_use "$1") == "$2" ]] && mv -T -- "$1" "$aside" || return 0
  # A job that came between the look and the rename gets its folder back.
  gc_unfetched "$aside"
  if ((${#unfetched[@]})); then
    mv -T -- "$aside" "$1"
  else
    mkdir -p -- "$3"
    mv -T -- "$aside" "$3/${aside##*/}"
    remove_tree "$3/${aside##*/}" || :
    echo removed
  fi
}
