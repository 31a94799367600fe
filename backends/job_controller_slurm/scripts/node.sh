# shellcheck shell=bash
# On the compute node: all that knows Slurm's variables.
# shellcheck disable=SC2154 # describe_job_facts sets batch_id

# Shell text that sets the job's id, its number within an array if it is in one, its restarts, and the node's name.
describe_job_facts() {
  printf 'batch_id=%q task=%q restarts=%q node_name=%q' \
    "$SLURM_JOB_ID" "${SLURM_ARRAY_TASK_ID-}" "${SLURM_RESTART_COUNT:-0}" "${SLURMD_NODENAME:-$HOSTNAME}"
}

# Programs that find these take themselves for one of many, and do only a part of their work.
hide_array() {
  export -n SLURM_ARRAY_TASK_ID "${!SLURM_ARRAY_@}"
}

# show_one_steps_share STEPS_AT_ONCE STEP_CPUS: an allocation is that many times the size of a step.
# STEP_CPUS is empty if the step asked for none.
show_one_steps_share() {
  local _name
  (($1)) || return 0
  for _name in SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE SLURM_MEM_PER_NODE; do
    [[ ! ${!_name-} =~ ^[0-9]+$ ]] || export "$_name=$((${!_name} / $1))"
  done
  if [[ ! $2 ]]; then
    unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK
    return
  fi
  export SLURM_CPUS_PER_TASK=$2
  [[ ! ${SLURM_TRES_PER_TASK-} =~ ^(.*cpu[:=])[0-9]+(.*)$ ]] || SLURM_TRES_PER_TASK=${BASH_REMATCH[1]}$2${BASH_REMATCH[2]}
}

# describe_job_name NAME: shell text for a step with no container. An array's own name counts its steps.
describe_job_name() {
  printf 'export SLURM_JOB_NAME=%q\n' "$1"
}

# What a step in a container needs to know of its allocation.
pass_allocation_to_container() {
  local name
  for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES SLURM_CPUS_PER_TASK SLURM_NTASKS; do
    [[ ! ${!name-} ]] || export "APPTAINERENV_$name=${!name}" "SINGULARITYENV_$name=${!name}"
  done
}

# start_tasks INTERFACE COMMAND...: becomes the program that runs the command once for each task.
# A site's WaitTime would end the other tasks when the first is done. Some releases pass on no --cpus-per-task.
start_tasks() {
  exec srun --mpi="$1" --export=ALL --chdir=/ --kill-on-bad-exit=1 --wait=0 \
    ${SLURM_CPUS_PER_TASK:+"--cpus-per-task=$SLURM_CPUS_PER_TASK"} "${@:2}"
}

has_other_nodes() {
  ((${SLURM_JOB_NUM_NODES:-1} > 1))
}

once_on_each_node() {
  timeout 120 srun --mpi=none --export=ALL --chdir=/ --overlap --{nodes,ntasks}="$SLURM_JOB_NUM_NODES" \
    --ntasks-per-node=1 "$@"
}

task_number() {
  echo "$SLURM_PROCID"
}

# The names of the variables by which a task knows its place.
name_task_variables() {
  printf '%s\n' "${!SLURM_@}" "${!SLURMD_@}" | grep -vx SLURM_JWT
}

# Slurm only says so once the job has ended, which is after its results are published.
killed_for_memory() {
  local group name count
  [[ -r /proc/self/cgroup ]] || return
  while IFS=: read -r _ name group; do
    [[ $group == */job_"$batch_id"/* ]] || continue
    group=${group%%/job_"$batch_id"/*}/job_$batch_id
    [[ ! $name && -r /sys/fs/cgroup$group/memory.events ]] || continue
    while read -r name count; do
      [[ $name == oom_kill && $count != 0 ]] && return
    done <"/sys/fs/cgroup$group/memory.events"
  done </proc/self/cgroup
  return 1
}
