# shellcheck shell=bash
# On the login node: all that knows Slurm's variables, and what `init` asks of Slurm.

# Before `setup`: of a login script's variables for Slurm, only those stay that say where Slurm is and who pays.
forget_login_scheduler_variables() {
  local name
  [[ ! ${SLURM_JOB_ID-} ]] || forget_enclosing_job
  for name in "${!SBATCH_@}" "${!SLURM_@}" "${!SLURMD_@}"; do
    case $name in
      SLURM_CONF | SLURM_CONF_SERVER | SLURM_JWT | SLURM_SACK_* | SLURM_MPI_TYPE | SLURM_HOME | SLURM_ROOT) ;;
      *_JOB_*) forget "$name" ;;
      *_ACCOUNT | *_PARTITION | *_QOS | *_RESERVATION | *_WCKEY) ;;
      *) forget "$name" ;;
    esac
  done
}

# With `transport: local`, the controller may itself run in a job. These name that job's disk, GPUs and ranks.
forget_enclosing_job() {
  local name
  for name in "${!SRUN_@}" "${!PMI_@}" "${!PMIX_@}" {APPTAINER_,SINGULARITY_,}TMPDIR {CUDA,ROCR}_VISIBLE_DEVICES \
    GPU_DEVICE_ORDINAL ZE_AFFINITY_MASK; do
    forget "$name"
  done
}

# Not even `setup` may set these. They would hide jobs, make an array of one, or change what the commands print.
forget_harmful_scheduler_variables() {
  unset "${!SQUEUE_@}" "${!SCANCEL_@}" "${!SINFO_@}" "${!SACCT_@}" "${!SLURM_ARRAY_@}" \
    SBATCH_{ARRAY_INX,WAIT,EXPORT,INPUT,DEBUG,CONTAINER} SLURM_{TIME_FORMAT,RESTART_COUNT,EXIT_ERROR,JSON,YAML}
}

# survey_scheduler USER: records of the form KEY=VALUE, for suggestions.py.
survey_scheduler() {
  printf 'partitions=%s\0' "$(timeout 20 sinfo --noheader --format='%P|%a|%l|')"
  printf 'accounts=%s\0' "$(timeout 20 sacctmgr -np show associations "user=$1" format=account)"
  printf 'default_account=%s\0' "$(timeout 20 sacctmgr -np show user "$1" format=defaultaccount)"
}

read_scheduler_output() {
  [[ ! -s $1 ]] || tail -c 4000 -- "$1"
}
