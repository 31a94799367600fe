# shellcheck shell=bash
# Runs a step's command once for each task. The first node makes one copy of the workspace on the shared disk. Each task
# is this wrapper again, and starts a container on that copy. The scheduler's script knows how tasks are started.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and container.sh share these variables

TASK_FAILURE='job-controller: a task fails:'

# Each task's container is a user namespace of its own, so none may reach into another's memory or descriptors.
# These make MPI use /dev/shm in their place, and PMIx its socket alone. What the step sets itself wins.
MPI_DEFAULTS=(
  UCX_POSIX_USE_PROC_LINK=n 'UCX_TLS=^cma' FI_SHM_DISABLE_CMA=1 MPIR_CVAR_CH4_CMA_ENABLE=0
  OMPI_MCA_btl_vader_single_copy_mechanism=none 'OMPI_MCA_smsc=^cma' PMIX_MCA_gds=hash 'PMIX_MCA_psec=^munge'
)

# On the first node. Sets `isolation` and `exit_code` if tasks began, else `problem`.
run_tasks() {
  local status runtime file_systems first_node
  first_node=$(uname -n)
  [[ ${shared[container]} == none ]] || { find_runtime && note_mounts_of_setup; } || return
  if ! prepare_for_tasks 2>"$scratch/runtime"; then
    problem="The workspace cannot be copied on $HOSTNAME: $(<"$scratch/runtime")"
    return
  fi
  if supervise as_wrapper run_task start_tasks "${spec[mpi]}"; then
    isolation=copy exit_code=$status
    [[ $status == 0 || $interrupted ]] || blame_task
  elif [[ ! $interrupted ]]; then
    problem="The step's tasks did not start: $(tail -n 3 -- "$scratch/runtime")"
  fi
  has_other_nodes || return 0
  [[ $interrupted ]] || (as_wrapper remove_node_scratch once_on_each_node) </dev/null &>/dev/null
  reopen_copy
}

prepare_for_tasks() {
  make_copy && scope=. && record_bases copy && cp -- "$0" "$try/wrapper" || return
  [[ ${shared[container]} != none ]] || ln -sfT -- "$try/out" "$job/workspace"
}

# as_wrapper ACTION STARTER...: has the starter run this wrapper, which skips `setup` and goes to act_for_step.
as_wrapper() {
  local facts
  facts=$(declare -p spec shared job job_id try workspace_folder first_node scratch)
  export JOB_CONTROLLER_AFTER_SETUP="_task_action=$1; $facts"
  "${@:2}" "$BASH" --noprofile --norc "$try/wrapper"
}

act_for_step() {
  local base node_scratch=$scratch
  # A task inherits the first node's.
  HOSTNAME=$(uname -n)
  if [[ $HOSTNAME != "$first_node" ]]; then
    find_scratch_base
    [[ -d $base && -w $base && $scratch != "$try"/* ]] || base=$try
    node_scratch=$base/${scratch##*/}.$HOSTNAME
  fi
  "$_task_action"
  exit
}

# shellcheck disable=SC2329 # act_for_step calls it by name
remove_node_scratch() {
  [[ $HOSTNAME == "$first_node" ]] || remove_tree "$node_scratch"
}

# The scheduler ends the other tasks when one fails, so only the first failure says anything.
blame_task() {
  local code text
  if read -r code text < <(sed -n "s/^$TASK_FAILURE //p" -- "$scratch/runtime"); then
    exit_code=$code
    notes+=("$text")
  else
    notes+=("Its tasks were ended: $(grep -avF -- "$BEGIN_MARKER" "$scratch/runtime" | head -n 3)")
  fi
}

# NFS shows this node what it had cached of a file, though another node has changed it. Opening it makes NFS ask again.
reopen_copy() {
  find -P "$try/out" -type f -print0 | xargs -r -0 head -q -c 0 --
} 2>/dev/null

# shellcheck disable=SC2329 # act_for_step calls it by name
run_task() {
  local number status=1 problem='' notes=()
  number=$(task_number)
  trap 'interrupted=yes' TERM INT
  echo "$BEGIN_MARKER" >&2
  scratch=$node_scratch/task-$number
  # A kept copy may have been on this node before.
  [[ $HOSTNAME == "$first_node" ]] || find -P "$try/out" -type d >/dev/null
  if ! make_task_scratch; then
    problem="Cannot write in $node_scratch. Check node_scratch."
  elif [[ ${shared[container]} == none ]]; then
    run_task_on_node
  else
    run_task_in_container
  fi
  ((number > 0 || ${#notes[@]} == 0)) || printf '[job-controller] %s\n' "${notes[@]}"
  if [[ $interrupted ]]; then
    remove_node_scratch
  elif [[ $problem ]]; then
    echo "$TASK_FAILURE 1 Task $number did not start on $HOSTNAME. ${problem//$'\n'/ }" >&2
    return 1
  elif ((status)); then
    echo "$TASK_FAILURE $status Task $number on $HOSTNAME was the first to fail, with exit code $status." >&2
  fi
  return "$status"
}

# The tasks of a node share /tmp, as they would with no container.
make_task_scratch() {
  mkdir -p -- "$node_scratch" && is_own_folder "$node_scratch" && mkdir -p -- "$node_scratch/container" "$scratch" &&
    ln -s ../container "$scratch/container"
}

run_task_on_node() {
  describe_account_environment >"$scratch/environment"
  task_begins exec -c "$BASH" --norc -c ". ./environment$LAUNCHER" \
    launch "$BEGIN_MARKER" "$job/workspace/${spec[workdir]}" "$job" || problem=$(last_complaint)
}

run_task_in_container() {
  local runtime file_systems container image folder_binds
  local binds=() launch=(launch "$BEGIN_MARKER" "${spec[start_in]}" /.job-controller)
  find_cluster_folders && find_runtime || return
  # For /dev/shm and the network's devices.
  binds+=(--bind /dev)
  [[ ! -d ${PMIX_SERVER_TMPDIR-} ]] || add_bind "$PMIX_SERVER_TMPDIR" "$PMIX_SERVER_TMPDIR" rw
  add_binds_of_setup
  add_cluster_folders
  add_bind "$try/out" "${spec[workspace]}" rw
  bind_lent_files
  add_site_binds
  describe_task_environment >"$scratch/environment"
  add_bind "$scratch/environment" /.job-controller/task ro
  with_image start_task_container copy || problem=$(last_complaint)
}

# shellcheck disable=SC2329 # with_image calls it by name
start_task_container() {
  local races=20 script=". /.job-controller/task$LAUNCHER"
  until task_begins exec "${container[@]}" "${binds[@]}" "$image" /bin/sh -c "$script" "${launch[@]}"; do
    # The runtime fails if another task has just made the same mount point, in the /tmp or home that they share.
    [[ ! $interrupted && $(<"$scratch/runtime") == *'file exists'* ]] && ((races--)) || return
  done
}

# For the image's sh. The image's own settings of MPI win over the defaults.
describe_task_environment() {
  local name default
  for default in "${MPI_DEFAULTS[@]}"; do
    name=${default%%=*}
    # shellcheck disable=SC2016
    printf 'export %s="${%s-%s}"\n' "$name" "$name" "${default#*=}"
  done
  for name in $(name_task_variables) "${!PMI_@}" "${!PMIX_@}"; do
    printf "export %s='%s'\n" "$name" "${!name//\'/\'\\\'\'}"
  done
}

# task_begins COMMAND...: sets `status`. Fails if the command did not begin.
# Unlike `supervise`, it leaves descriptors open, since PMI talks through one.
task_begins() {
  local child process_tag left_running
  [[ ! $interrupted ]] || return
  choose_process_tag
  set -m
  (take_process_tag && cd -- "$scratch" && "$@") </dev/null 2>"$scratch/runtime" &
  child=$!
  set +m
  await_step
  end_stragglers 2>/dev/null
  wait "$child" 2>/dev/null
  status=$?
  has_begun <"$scratch/runtime"
}
