# shellcheck shell=bash
# The first bash of every batch job: see environment.sh. The script's arguments are a folder that holds `spec`, and the
# seconds to wait for that file. Once `setup` has run, the script starts again and goes on past this file.

LOGIN_SHELL_SECONDS=60

# read_fields ARRAY FILE: the file has KEY=VALUE records that end in NUL, and is whole if the last is "end=".
read_fields() {
  local -n fields=$1
  local records record
  [[ -f $2 ]] && mapfile -t -d '' records <"$2" || return
  for record in "${records[@]}"; do
    [[ $record == ?*=* ]] || return
    fields[${record%%=*}]=${record#*=}
  done
  [[ ${fields[end]+there} ]]
}

# await_spec ARRAY FOLDER SECONDS: the file was written before the job was submitted, but a network file system may show it late.
await_spec() {
  until read_fields "$1" "$2/spec"; do
    if ((SECONDS >= $3)); then
      echo "job-controller: $2 cannot be read on $HOSTNAME. Is remote_root shared with it?" >&2
      exit 66
    fi
    command sleep 1
  done
}

start_job() {
  # Global, since a trap needs them too.
  declare -gA _spec=()
  _arguments=("$@")
  reset_shell_options
  await_spec _spec "$1" "$2"
  _job_facts=$(describe_job_facts)
  show_one_steps_share "${_spec[steps_at_once]:-0}" "${_spec[step_cpus]-}"
  restore_account_environment "${_spec[container]}"
  _profile_problem=''
  if [[ ${_spec[steps_want_modules]-} || ${_spec[setup]} =~ (^|[^[:alnum:]_./-])(module|ml)[[:blank:]] ]]; then
    find_module_command
  fi

  # `setup` may exit.
  trap 'restart_job 1' EXIT
  if run_setup "${_spec[setup]}" </dev/null >&2; then restart_job 0; else restart_job $?; fi
}

# restore_account_environment CONTAINER
restore_account_environment() {
  if [[ ${JOB_CONTROLLER_SET_ASIDE+passed on} ]]; then
    take_environment_back
  elif [[ $1 != none ]]; then
    # The site does not pass the submitter's environment on, so this one comes from login scripts.
    forget_login_runtime_variables
  fi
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

# restart_job SETUP_STATUS
restart_job() {
  trap - EXIT
  reset_shell_options
  local _problem=''
  (($1 == 0)) || _problem="\`setup\` failed on $HOSTNAME with exit code $1.$_profile_problem"
  export_named "${_spec[node_scratch]}"
  hide_array
  [[ ${_spec[container]} == none ]] || forget_harmful_runtime_variables
  set_environment_aside
  # Not as arguments: a script that was submitted with none sets its own.
  printf -v JOB_CONTROLLER_AFTER_SETUP 'setup_problem=%q SECONDS=%q %s' "$_problem" "$SECONDS" "$_job_facts"
  export JOB_CONTROLLER_AFTER_SETUP
  exec "$BASH" --noprofile --norc "$0" "${_arguments[@]}"
}

[[ ${JOB_CONTROLLER_AFTER_SETUP-} ]] || start_job "$@"
export -n JOB_CONTROLLER_AFTER_SETUP
# Taken before any variable of ours can hide one of the account's.
_exports=$(export -p)
eval "$JOB_CONTROLLER_AFTER_SETUP"
