# shellcheck shell=bash
# The start of a session on the login node: see environment.sh. link/login_scripts.py is the other end.

# begin MARKER SECONDS PROFILE NEED...: PROFILE is what an earlier session has read of the login shell, or "unread".
begin() {
  ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] >= 404)) ||
    { echo "bash $BASH_VERSION is too old. Put bash 4.4 or newer on the PATH." >&2 && exit 1; }
  reset_shell_options
  printf '%s\n' "$1"
  local _profile=$3 _problem=''
  if [[ $_profile == unread ]]; then
    _profile=$(read_profile_if_needed "$2" "${@:4}") || _problem=$_profile _profile=source_usual_module_files
  fi
  apply_profile "$_profile"
  printf '%s%s 0 %s\0' "$_profile" "$1" "$_problem"
}

# forget_variables DROPPED KEPT: both are regular expressions for whole names.
forget_variables() {
  local _name
  for _name in $(compgen -v); do
    [[ ! $_name =~ ^($1)$ || $_name =~ ^($2)$ ]] || forget "$_name"
  done
}

# set_up MARKER SETUP NEED...: answers with its status and output, and with the needs that are still not met.
set_up() {
  # shellcheck disable=SC2064 # `setup` may exit
  trap "printf '$1 1 \\0'" EXIT
  if run_setup "$2" </dev/null 2>&1; then set -- 0 "$@"; else set -- $? "$@"; fi
  trap - EXIT
  reset_shell_options
  printf '%s %d %s\0' "$2" "$1" "$(list_lacking "${@:4}")"
}

# start_agent MARKER ARGUMENT...: first answers whether there is a Python.
start_agent() {
  set_environment_aside
  find_python || { printf '%s 1 \0' "$1" && exit 1; }
  printf '%s 0 \0' "$1"
  exec_agent "${@:2}"
}

# read_profile_if_needed SECONDS NEED...: prints nothing unless the profile meets a need that is not met without it.
read_profile_if_needed() {
  local _lacking _text
  _lacking=$(list_lacking "${@:2}")
  [[ $_lacking ]] || return 0
  _text=$(read_profile "$1") || { echo "$_text" && return 1; }
  apply_profile "$_text"
  [[ $(list_lacking "${@:2}") == "$_lacking" ]] || printf '%s\n' "$_text"
}
