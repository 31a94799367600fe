# shellcheck shell=bash
# The first bash of a session on the login node: see environment.sh. link/login_scripts.py is the other end.

# start_session MARKER SIZE SETUP REMOTE_ROOT CONTAINER SECONDS PROFILE NEED...
# PROFILE is what an earlier session has read of the login shell, or "unread".
# Answers twice, about the profile and about `setup`. Then it runs the SIZE bytes on standard input in a second bash.
start_session() {
  if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
    echo "bash $BASH_VERSION is too old. Put bash 4.4 or newer on the PATH." >&2
    exit 1
  fi
  reset_shell_options
  printf '%s\n' "$1"
  use_profile "$1" "${@:6}"
  forget_login_scheduler_variables
  [[ $5 == none ]] || forget_login_runtime_variables

  # shellcheck disable=SC2064 # `setup` may exit
  trap "printf '$1 1 \\0'" EXIT
  if run_setup "$3" </dev/null 2>&1; then set -- 0 "$@"; else set -- $? "$@"; fi
  trap - EXIT
  reset_shell_options
  printf '%s %d %s\0' "$2" "$1" "$(list_lacking "${@:9}")"

  export_named "$5"
  [[ $6 == none ]] || forget_harmful_runtime_variables
  set_environment_aside
  exec "$BASH" --noprofile --norc -c "eval \"\$(head -c $3)\"; serve $2" job-controller
}

# use_profile MARKER SECONDS PROFILE NEED...
use_profile() {
  local _profile=$3 _problem=''
  if [[ $_profile == unread ]]; then
    _profile=$(read_profile_if_needed "$2" "${@:4}") || _problem=$_profile _profile=source_usual_module_files
  fi
  apply_profile "$_profile"
  printf '%s%s 0 %s\0' "$_profile" "$1" "$_problem"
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
