# shellcheck shell=bash
# On the login node, for `doctor` and `init` alone. Every value that is printed ends in NUL.

free_kibibytes() {
  timeout 10 df -k --output=avail -- "$1" | tail -n 1
}

# nearest_folder ROOT PATH: the first of PATH and its parents that exists, and the version of the layout.
nearest_folder() {
  local path=$2
  while [[ $path && ! -e $path ]]; do path=${path%/*}; done
  printf '%s\0' "${path:-/}" "$(cat -- "$1/layout" 2>/dev/null || :)"
}

# make_trial_folder ROOT FOLDER: prints the room there.
make_trial_folder() {
  (umask 022 && mkdir -p -- "$1")
  mkdir -p -- "$2/mirror/own"
  printf '%s\0' "$(free_kibibytes "$2" || :)"
}

# try_writing FOLDER MEBIBYTES: prints what went wrong. df knows nothing of quotas, and NFS tells only at a sync.
try_writing() {
  local said=''
  trap '' XFSZ
  said=$(dd if=/dev/urandom of="$1/filler" bs=1M count="$2" conv=fsync status=none 2>&1) && said='' ||
    said=${said:-dd failed}
  rm -f -- "$1/filler"
  printf '%s\0' "$said"
}

# remove_trial_folder FOLDER NEAREST: also the parents that were made for it, unless they have come into use.
remove_trial_folder() {
  local path=${1%/*}
  remove_tree "$1" || { echo "$1 does not go" >&2 && return 1; }
  while ((${#path} > ${#2})) && { [[ ! -e $path ]] || rmdir -- "$path" 2>/dev/null; }; do path=${path%/*}; done
}

read_if_there() {
  [[ ! -f $1 ]] || cat -- "$1"
}

has_any() {
  [[ $(type -P "$@") ]]
}

# try_setup LINE PROGRAM...: if the line brings one of the programs, runs it and adds it to `setup`.
try_setup() {
  (run_setup "$1" && has_any "${@:2}") &>/dev/null </dev/null || return
  run_setup "$1" &>/dev/null </dev/null
  setup+=${setup:+; }$1
}

# look_for PATTERN PROGRAM...: finds what brings one of the programs. The pattern is for names of modules.
look_for() {
  local pattern=$1 name names usual
  IFS='|' read -r -a usual <<<"$pattern"
  shift
  has_any "$@" && return
  mapfile -t names < <(
    module -t avail 2>&1 </dev/null | command grep -iE "^([[:alnum:]_-]+/)?($pattern)" |
      command grep -oE '^[[:alnum:]][[:alnum:]_./+-]*' | command sed 's|/$||' | command sort -rV | command head -n 8
  )
  # With no version, a module means the site's default, which stays valid longest.
  for name in "${usual[@]}" "${names[@]}"; do
    try_setup "module load $name" "$@" && return
  done
}

# survey_site SCHEDULERS_MODULE SUBMIT_PROGRAM: records of the form KEY=VALUE.
survey_site() {
  set +euo pipefail
  local setup='' name folder user=${USER:-$(id -un)}
  take_environment_back
  look_for "$1" "$2"
  look_for rsync rsync
  look_for 'apptainer|singularity' apptainer singularity
  set_environment_aside
  forget_harmful_scheduler_variables
  printf 'setup=%s\0' "$setup"
  for name in "$2" rsync apptainer singularity; do
    printf '%s=%s\0' "$name" "$(type -P "$name")"
  done
  survey_scheduler "$user"
  for folder in "$SCRATCH" "$PSCRATCH" "$SCRATCHDIR" "$WORK" "$HOME/scratch" \
    {/scratch,/scratch/users,/scratch/user,/cluster/scratch,/lustre/scratch,/gpfs/scratch,/work}/"$user"; do
    [[ $folder == /* && -d $folder && -w $folder ]] || continue
    printf 'scratch=%s %s\0' "$(free_kibibytes "$folder" | tr -d ' ')" "$folder"
  done
}
