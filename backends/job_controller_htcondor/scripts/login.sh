# shellcheck shell=bash
# On the submit host: all that knows HTCondor's variables, and what `init` asks of HTCondor.

# Before `setup`. CONDOR_CONFIG and _CONDOR_SCHEDD_HOST stay, since they say where HTCondor is.
# With `transport: local`, the controller may itself run in a job, and these name that job's disk.
forget_login_scheduler_variables() {
  local name
  [[ ${_CONDOR_JOB_AD-} ]] || return 0
  for name in "${!_CONDOR_JOB_@}" _CONDOR_SCRATCH_DIR {APPTAINER_,SINGULARITY_,}TMPDIR; do
    forget "$name"
  done
}

# Not even `setup` may set these. They would mix debugging output into what the commands print.
forget_harmful_scheduler_variables() {
  unset _{CONDOR,condor}_{TOOL,SUBMIT}_DEBUG
}

# survey_scheduler USER: records of the form KEY=VALUE, for suggestions.py.
survey_scheduler() {
  printf 'domain=%s\0' "$(timeout 20 condor_config_val FILESYSTEM_DOMAIN)"
  printf 'machine_domains=%s\0' "$(timeout 20 condor_status -limit 1000 -af FileSystemDomain | sort -u)"
}

# read_scheduler_output FILE: its end, and the last complaint of a machine in the job's events.
read_scheduler_output() {
  [[ ! -s $1 ]] || tail -c 4000 -- "$1"
  grep -a 'Error from ' -- "$1.events" 2>/dev/null | tail -n 1 | cut -c 2-1000 || :
}
