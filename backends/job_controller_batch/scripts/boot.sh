# shellcheck shell=bash
# The batch script of every job, after environment.sh, profile.sh and python.sh. It runs `setup`, and becomes the agent.
# Its arguments are a folder that holds `spec` and the agent, and the seconds to wait for them.
# shellcheck disable=SC2154 # cluster.py puts _module, _scheduler, _job_variables and _restart_variable in front

LOGIN_SHELL_SECONDS=60
RESTART_SECONDS=10

# read_spec FILE: it has KEY=VALUE records that end in NUL, and is whole if the last is "end=".
read_spec() {
  local _records _record
  [[ -f $1 ]] && mapfile -t -d '' _records <"$1" || return
  for _record in "${_records[@]}"; do
    [[ $_record == ?*=* ]] || return
    _spec[${_record%%=*}]=${_record#*=}
  done
  [[ ${_spec[end]+there} ]]
}

start_job() {
  # On a restart its files are old, or were removed as its steps ended. Waiting long would only hold the node.
  [[ ! $_restart_variable || ${!_restart_variable:-0} == 0 ]] || set -- "$1" $(($2 < RESTART_SECONDS ? $2 : RESTART_SECONDS))
  # Global, since a trap needs them too.
  declare -gA _spec=()
  _arguments=("$@") _agent=$1/agent.py _facts=() _profile_problem=''
  reset_shell_options
  # A warning from the scheduler is for the step.
  trap '' USR1 USR2 HUP XCPU
  # Some schedulers give a job next to no environment.
  export PATH HOME=${HOME:-~}
  [[ ${USER-} ]] || ! USER=$(id -un 2>/dev/null) || export USER
  # They were written before the job was submitted, but a network file system may show them late.
  until read_spec "$1/spec" && [[ -s $_agent ]]; do
    ((SECONDS < $2)) || give_up 66 "$1 cannot be read on $HOSTNAME. Is remote_root shared with it?"
    command sleep 1
  done
  for _name in "${_job_variables[@]}"; do _facts+=("${!_name-}"); done
  if [[ ${JOB_CONTROLLER_SET_ASIDE+passed on} ]]; then
    take_environment_back
  elif [[ ${_spec[container]} != none ]]; then
    # The site does not pass the submitter's environment on, so this one comes from login scripts.
    forget_login_runtime_variables
  fi
  if [[ ${_spec[steps_at_once]-} ]] && find_python >/dev/null; then
    eval "$(exec_agent "$_agent" node.share "$_scheduler" "${_spec[steps_at_once]}" "${_spec[step_cpus]}")"
  fi
  if [[ ${_spec[steps_want_modules]-} || ${_spec[setup]} =~ (^|[^[:alnum:]_./-])(module|ml)[[:blank:]] ]]; then
    find_module_command
  fi
  # `setup` may exit.
  trap 'start_agent 1' EXIT
  if run_setup "${_spec[setup]}" </dev/null >&2; then start_agent 0; else start_agent $?; fi
}

give_up() {
  echo "job-controller: $2" >&2
  exit "$1"
}

# As a rule, the job has it from the login node.
find_module_command() {
  local _text
  source_usual_module_files </dev/null >&2
  ! type module &>/dev/null || return 0
  if _text=$(read_profile "$LOGIN_SHELL_SECONDS"); then
    # What the profile says of the runtime is dropped first, so that what `setup` has passed on stays.
    apply_profile "$(command grep -vE '^export (APPTAINER|SINGULARITY)' <<<"$_text")"
  else
    _profile_problem=" $_text"
  fi
}

# Sets `_runtime`, or else perhaps `_runtime_problem`. A node asks a login shell once a day at most.
find_runtime() {
  local _text _known=${_spec[nodes]}/$HOSTNAME.runtime-path
  _runtime=$(type -P apptainer || type -P singularity) && return 0
  if [[ ! $(command find "$_known" -mmin -1440 2>/dev/null) ]] || ! read -r _runtime <"$_known" || [[ ! -x $_runtime ]]; then
    _runtime=''
    _text=$(read_profile "$LOGIN_SHELL_SECONDS") || { _runtime_problem=$_text && return; }
    _runtime=$(apply_profile "$_text"; type -P apptainer || type -P singularity) && [[ ${_spec[nodes]} ]] &&
      { command mkdir -p -- "${_spec[nodes]}" && echo "$_runtime" >"$_known"; } 2>/dev/null
  fi
}

# start_agent SETUP_STATUS: its arguments are those of `Boot`, in the agent's node/step.py.
start_agent() {
  trap - EXIT
  reset_shell_options
  trap '' USR1 USR2 HUP XCPU
  umask 077
  local _problem='' _runtime='' _runtime_problem=''
  (($1 == 0)) || _problem="\`setup\` failed on $HOSTNAME with exit code $1.$_profile_problem"
  export_named "${_spec[node_scratch]}"
  [[ ${_spec[container]} == none ]] || forget_harmful_runtime_variables
  set_environment_aside
  [[ ${_spec[container]} == none || $_problem ]] || find_runtime
  find_python >&2 || exit 69
  exec_agent "$_agent" "$_module" "$_scheduler" "${_arguments[@]}" "$SECONDS" "$BASH" "$_runtime" "$_runtime_problem" \
    "$_problem" "${_facts[@]}"
}

start_job "$@"
