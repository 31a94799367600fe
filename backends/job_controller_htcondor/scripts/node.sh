# shellcheck shell=bash
# On the compute node: all that knows HTCondor's variables.

# HTCondor gives a job next to no environment.
export PATH HOME=${HOME:-~}
[[ ${USER-} ]] || ! USER=$(id -un 2>/dev/null) || export USER

# Shell text that sets the job's id, its number within an array if it is in one, its restarts, and the node's name.
# The schedd counts NumShadowStarts before each start. NumJobStarts may miss one if the submit host crashes.
describe_job_facts() {
  local name value
  local -A ad=()
  while read -r name _ value; do
    [[ ! $name || ! $value =~ ^[0-9]+$ ]] || ad[${name,,}]=$value
  done <"$_CONDOR_JOB_AD"
  ((${ad[jobcontrollertasks]:-1} > 1)) && value=${ad[procid]} || value=''
  printf 'batch_id=%q task=%q restarts=%q node_name=%q' \
    "${ad[clusterid]}.${ad[procid]}" "$value" "$((${ad[numshadowstarts]:-1} - 1))" "$HOSTNAME"
}

# No variable tells a job that it is one of many.
hide_array() {
  :
}

# HTCondor sets these to the job's number of CPUs.
THREAD_VARIABLES=(
  CUBACORES GOMAXPROCS JULIA_NUM_THREADS MKL_NUM_THREADS NUMEXPR_NUM_THREADS OMP_NUM_THREADS OMP_THREAD_LIMIT
  OPENBLAS_NUM_THREADS PYTHON_CPU_COUNT ROOT_MAX_THREADS TF_LOOP_PARALLEL_ITERATIONS TF_NUM_THREADS
)

# show_one_steps_share STEPS_AT_ONCE STEP_CPUS: an allocation is that many times the size of a step.
show_one_steps_share() {
  local _name
  (($1)) || return 0
  for _name in "${THREAD_VARIABLES[@]}"; do
    [[ ! ${!_name-} ]] || export "$_name=${2:-1}"
  done
}

# No variable holds a job's name.
describe_job_name() {
  :
}

# What a step in a container needs to know of its slot.
pass_allocation_to_container() {
  local name
  for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES "${THREAD_VARIABLES[@]}"; do
    [[ ! ${!name-} ]] || export "APPTAINERENV_$name=${!name}" "SINGULARITYENV_$name=${!name}"
  done
}

# HTCondor stops the whole job, and puts it on hold.
killed_for_memory() {
  return 1
}
