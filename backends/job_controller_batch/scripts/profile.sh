# shellcheck shell=bash
# What only a login shell has. A command that comes through ssh gets none, and nor does a batch job.
# A login shell may take seconds or never return, so it runs apart, and only when something is lacking.
# A function may stand in for any program here, hence `command`.

# list_lacking NEED...: a need is `module`, a $VARIABLE, or programs of which one will do, as in "this|that".
list_lacking() {
  local need name
  for need; do
    name=${need#$}
    # shellcheck disable=SC2086 # split on purpose
    case $need in
      module) type module &>/dev/null ;;
      \$*) [[ ${!name-} ]] ;;
      *) [[ $(type -P ${need//|/ }) ]] ;;
    esac || echo "$need"
  done
}

# read_profile SECONDS: prints shell text that makes a login shell's changes here. If it fails, it prints why.
read_profile() {
  local folder status=0
  folder=$(command mktemp -d 2>&1) || { echo "$folder" && return 1; }
  # Files, since a daemon that a profile starts would hold a pipe open.
  # shellcheck disable=SC2016
  command timeout -k 1 "$1" "$BASH" --login -c '
    set +euC
    export -f module ml $(compgen -A function -X "!*module*") 2>/dev/null
    command -p env -0 >"$0/part" && command -p mv "$0/part" "$0/environment"
  ' "$folder" </dev/null &>"$folder/said" || status=$?
  if [[ -f $folder/environment ]]; then
    status=0
    describe_profile "$folder/environment"
  else
    explain_unfinished_profile "$status" "$1" "$(command tail -n 2 -- "$folder/said")"
    status=1
  fi
  command rm -rf -- "$folder"
  return "$status"
}

# explain_unfinished_profile STATUS SECONDS LAST_WORDS
explain_unfinished_profile() {
  local how='it ends the shell, or replaces it as with "exec zsh"'
  (($1 != 124 && $1 != 137)) || how="it was still running after $2 s"
  echo "A login script on $HOSTNAME never returns: $how.${3:+ Its last words: $3.}" \
    "Make ~/.bash_profile or ~/.profile do that only in an interactive shell."
}

# describe_profile FILE: only what differs, so that the text also suits a later session.
describe_profile() {
  local _records _record _name
  mapfile -t -d '' _records <"$1"
  for _record in "${_records[@]}"; do
    _name=${_record%%=*}
    if [[ $_name =~ ^BASH_FUNC_(.+)(%%|\(\))$ ]]; then
      printf 'eval %q && export -f %q\n' "function ${BASH_REMATCH[1]} ${_record#*=}" "${BASH_REMATCH[1]}"
    elif [[ $_name == PATH ]]; then
      printf 'export PATH=%q\n' "$(path_entries_not_in "${_record#*=}")${_record#*=}"
    elif [[ " ${SHELL_SETTINGS[*]} _ PWD OLDPWD SHLVL " == *" $_name "* ]]; then
      continue
    elif [[ $_name =~ ^[A-Za-z_][A-Za-z0-9_]*$ && ${!_name-} != "${_record#*=}" ]]; then
      printf 'export %s=%q\n' "$_name" "${_record#*=}"
    fi
  done
}

# path_entries_not_in PATH: some profiles start the PATH anew, which would lose what ~/.bashrc has put there.
path_entries_not_in() {
  local rest=$PATH:
  while [[ $rest ]]; do
    [[ :$1: == *":${rest%%:*}:"* ]] || printf '%s:' "${rest%%:*}"
    rest=${rest#*:}
  done
}

# For when the login shell is of no use: the files in which most sites define `module`.
source_usual_module_files() {
  local file
  for file in /etc/profile.d/{modules,lmod,z00_lmod}.sh; do
    # shellcheck source=/dev/null
    type module &>/dev/null || [[ ! -r $file ]] || source "$file"
  done
}

apply_profile() {
  shopt -s extglob
  eval "$1" </dev/null &>/dev/null
  shopt -u extglob
}
