# shellcheck shell=bash
# On the compute node: the folders of the cluster that a step asks for, and a hint for one that forgot to.
# spec[cluster_folders] and spec[allowed_folders] have a line "ro PATH" or "rw PATH" for each.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and container.sh share these variables

MOST_PATHS_LOOKED_UP=20
# An image has its own, so the node's would be no cure.
SYSTEM_FOLDERS='bin|sbin|lib[0-9a-z]*|usr|etc|proc|sys|dev|run|tmp'

# Sets `folder_binds` to FROM TO ACCESS for each, else `problem`.
find_cluster_folders() {
  local line access path real
  folder_binds=()
  [[ ! ${spec[cluster_folders]-} ]] || while IFS= read -r line; do
    access=${line%% *} path=${line#* }
    # Asking for "." makes an automounter mount it.
    [[ -d $path/. ]]
    real=$(real_path "$path")
    if ! is_allowed "$access" "$real"; then
      problem="The cluster folder $path leads where the admin allows no step."
    elif [[ ! -d $real || ! -x $real ]]; then
      problem="The cluster folder $path is no folder on $HOSTNAME, or the account may not enter it. Check its path."
    elif [[ ${shared[container]} != none && ${spec[workspace]} == "$path"/* && ! -d ${spec[workspace]} ]]; then
      problem="The cluster folder $path would hide the workspace, ${spec[workspace]}. Ask for a folder further down."
    fi
    [[ ! $problem ]] || return
    folder_binds+=("$real" "$path" "$access")
  done <<<"${spec[cluster_folders]}"
}

# It fails for a path with a newline, which would pass for another.
real_path() {
  local real
  real=$(realpath -m -- "$1" && echo .) && [[ ${real%$'\n'.} != *$'\n'* ]] && echo "${real%$'\n'.}"
}

# is_allowed ACCESS REAL_PATH: the rules of config/cluster_folders.py. remote_root holds other users' files.
is_allowed() {
  local line root status=1
  [[ ${spec[limits_folders]-} ]] || return 0
  root=$(real_path "${shared[remote_root]:-${workspace_folder%/*/workspaces/*}}") && [[ $2 && ${spec[allowed_folders]} ]] || return
  [[ $2/ != "$root"/* && $root/ != "${2%/}"/* ]] || return
  while IFS= read -r line; do
    root=$(real_path "${line#* }") || return
    [[ $2/ == "$root"/* ]] || continue
    [[ $line == ro* || $2 == "$root" ]] || return
    [[ $line == ro* && $1 == rw ]] || status=0
  done <<<"${spec[allowed_folders]}"
  return "$status"
}

# Before the view, which may lie within one of them.
add_cluster_folders() {
  local index
  for ((index = 0; index < ${#folder_binds[@]}; index += 3)); do
    add_bind "${folder_binds[@]:index:3}"
  done
}

explain_missing_files() {
  local said path real
  [[ ${shared[container]} != none && -s $try/log ]] || return 0
  said=$(log_has "no such file|not exist|n't exist|not found|(cannot|can't|unable to|could not) (open|find|access)" |
    tr -d '\0') || return 0
  while IFS= read -r path; do
    if real=$(find_unseen "$path"); then
      [[ -d $real ]] || real=${real%/*}
      notes+=("$path is on the cluster, but not in the step's container. Ask for it with cluster_folders: [$real]")
      return
    fi
  done < <(paths_in "$said" | head -n "$MOST_PATHS_LOOKED_UP")
}

# The absolute paths in a text: those in quotes, which may hold blanks, and then all others.
paths_in() {
  {
    grep -aoE "['\"\`]/[^'\"\`]+" <<<"$1"
    grep -aoE "(^|[^[:alnum:]_./-])/[^][:space:]'\"\`:,;()<>[]*[^][:space:]'\"\`:,;()<>[.]" <<<"$1"
  } | sed 's|^[^/]*||' | grep -avE "^/($SYSTEM_FOLDERS|\.job-controller)(/|$)" | sort -u
}

# find_unseen PATH: prints where it really is, if the node has it and the step did not. It may be a glob.
find_unseen() {
  local found=$1 real shown
  [[ $1/ != "${spec[workspace]}"/* ]] || return
  [[ -e $found ]] || found=$(compgen -G "$1" | head -n 1)
  [[ -e $found ]] && real=$(real_path "$found") && is_allowed ro "$real" || return
  while IFS= read -r shown; do
    [[ $shown ]] || continue
    [[ $found/ == "$shown"/* ]] || continue
    # Then only a symlink can have led out.
    [[ $real/ != "$(real_path "$shown")"/* ]] || return
    found=$real
  done < <(cut -d ' ' -f 2- <<<"${spec[cluster_folders]-}" && cut -d : -f 2 <<<"${shared[binds]}")
  echo "$found"
}
