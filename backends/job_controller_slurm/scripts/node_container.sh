# shellcheck shell=bash
# On the compute node: starts the step's container.
# shellcheck disable=SC2154 # wrapper.sh sets spec, job, scratch, try and try_number

# The first thing that runs in the container. Its marker tells a step that failed from one that never began.
# Its arguments are the try, the folder to start in, and where step/ and secrets/ are.
# shellcheck disable=SC2016
LAUNCHER='
  exec 2>&1 </dev/null
  . "$3/step/environment"
  [ ! -f "$3/secrets/environment" ] || . "$3/secrets/environment"
  umask 022
  [ -d "$2" ] && cd "$2" || cd "$REANA_WORKSPACE"
  true >"$3/step/started-$1" || exit
  command -v bash >/dev/null && exec bash "$3/step/command"
  exec sh "$3/step/command"
'

run_on_node() {
  local status
  # shellcheck disable=SC2034 # for the receipt
  if seed . 2>"$scratch/runtime" && ln -sfT -- "$try/out" "$job/workspace" 2>"$scratch/runtime"; then
    scope=.
    supervise exec env -u LC_ALL /bin/sh -c "$LAUNCHER" launch "$try_number" "$job/workspace/${spec[workdir]}" "$job"
    isolation=copy exit_code=$status
  else
    problem="The workspace cannot be copied on $HOSTNAME: $(<"$scratch/runtime")"
  fi
}

# Sets `isolation` and `exit_code` if the step began, else `problem`.
run_container() {
  local runtime ways mode modes complaint=''
  find_runtime || return
  read -r -a modes <<<"${spec[isolation]}"
  for mode in "${modes[@]}"; do
    [[ ! $complaint ]] || notes+=("Trying isolation: $mode, since $complaint")
    start_in "$mode" && return
    [[ ! $interrupted ]] || return
    complaint="isolation: $mode does not work on $HOSTNAME: $(tail -n 3 -- "$scratch/runtime")"
    # Do not copy a whole workspace for an image that is itself the trouble.
    if ! image_starts; then
      notes=()
      problem="The container does not start on $HOSTNAME: $(tail -n 3 -- "$scratch/runtime")"
      return
    fi
  done
  problem="The step did not start, since $complaint"
}

# Sets `runtime` and the `ways` in which it may run the image, else `problem`.
find_runtime() {
  if hash apptainer 2>/dev/null || hash singularity 2>/dev/null; then
    runtime=${BASH_CMDS[apptainer]:-${BASH_CMDS[singularity]}}
  else
    problem="Neither apptainer nor singularity is on the PATH of $HOSTNAME."
    problem+=" If the site needs \`module load\` first, put that line in the backend's \`setup\` setting."
    return 1
  fi
  [[ ${spec[image]} != \~/* ]] || spec[image]=$HOME/${spec[image]:2}
  [[ -e ${spec[image]} ]] || {
    problem="The image ${spec[image]} is not on $HOSTNAME. Check its path, and image_map."
    return 1
  }
  # The runtime is written in Go, and spends a tenth of its start on collecting garbage. --cleanenv drops this.
  export GOGC=${GOGC:-800}
  ways=(mount)
  # Without FUSE, an unprivileged runtime cannot mount a SIF file, but it can unpack one.
  [[ -d ${spec[image]} ]] || ways+=(unpack)
}

image_starts() {
  local way options
  for way in "${ways[@]}"; do
    runtime_options "$way"
    "$runtime" "${options[@]}" "${spec[image]}" /bin/sh -c : </dev/null >/dev/null 2>"$scratch/runtime" && return
  done
  return 1
}

runtime_options() {
  # The default binds of $HOME and /tmp would show the step other steps' files.
  options=(--quiet exec --contain --cleanenv --workdir "$scratch/container" --pwd /)
  [[ ! ${spec[gpu_flag]} ]] || options+=("${spec[gpu_flag]}")
  [[ $1 == mount ]] || options+=(--unsquash)
}

# Fails if the step did not begin.
start_in() {
  local binds=() way options command launch=(launch "$try_number" "${spec[start_in]}" /.job-controller)
  prepare_view "$1" 2>"$scratch/runtime" || return
  add_site_binds
  if [[ $template && $1 == overlay ]]; then
    begins overlay in_template /bin/sh -c ". /.job-controller/image/environment$LAUNCHER" "${launch[@]}" && return
    notes+=("The step starts a container of its own: $(tail -n 3 -- "$scratch/runtime")")
  fi
  for way in "${ways[@]}"; do
    runtime_options "$way"
    command=("$runtime" "${options[@]}" "${binds[@]}" "${spec[image]}" /bin/sh -c "$LAUNCHER" "${launch[@]}")
    if [[ $1 == overlay ]]; then command=(in_overlay "${command[@]}"); else command=(exec "${command[@]}"); fi
    begins "$1" "${command[@]}" && return
  done
  return 1
}

# begins ISOLATION COMMAND...
begins() {
  local status
  [[ ! $interrupted ]] || return
  supervise "${@:2}"
  [[ -e $job/step/started-$try_number ]] || return
  # shellcheck disable=SC2034 # for the receipt
  isolation=$1 exit_code=$status
}

add_site_binds() {
  local repository repositories from to access name
  # What a step needs to know of its allocation.
  for name in CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES SLURM_CPUS_PER_TASK SLURM_NTASKS; do
    [[ ! ${!name-} || $name == SLURM* && ${shared[steps_at_once]} != 0 ]] ||
      export "APPTAINERENV_$name=${!name}" "SINGULARITYENV_$name=${!name}"
  done
  [[ ! ${shared[binds]} ]] || while IFS=: read -r from to access; do
    add_bind "$from" "${to:-$from}" "${access:-rw}"
  done <<<"${shared[binds]}"
  add_bind "$job/step" /.job-controller/step rw
  [[ ! -d $job/secrets ]] || add_bind "$job/secrets" /.job-controller/secrets ro
  [[ ! -d $job/secrets/files ]] || add_bind "$job/secrets/files" /etc/reana/secrets ro
  IFS=, read -r -a repositories <<<"${spec[cvmfs]}"
  for repository in "${repositories[@]}"; do
    if [[ -d /cvmfs/$repository/. ]]; then
      add_bind "/cvmfs/$repository" "/cvmfs/$repository" ro
    else
      notes+=("The CVMFS repository $repository is not mounted on $HOSTNAME, so the step runs without it.")
    fi
  done
}

# Runs the container in a process group of its own, sets `status`, and leaves nothing of it running.
supervise() {
  local child sampler patience=50
  set -m
  (cd -- "$scratch" && "$@") </dev/null >>"$try/log" 2>"$scratch/runtime" &
  child=$!
  sample_memory "$child" </dev/null >/dev/null 2>&1 &
  sampler=$!
  disown
  set +m
  [[ $interrupted ]] || wait "$child" 2>/dev/null
  if [[ $interrupted ]]; then
    # Slurm's KILL follows soon, and the receipt has to be written before it.
    kill -TERM -- "-$child" 2>/dev/null
    while ((patience--)) && kill -0 "$child" 2>/dev/null; do sleep 0.1; done
  fi
  kill -KILL -- "-$child" "-$sampler" 2>/dev/null
  wait "$child" 2>/dev/null
  status=$?
}

# Keeps the most resident memory that the process group was seen to have, in KiB.
sample_memory() {
  local pause=1 peak=0 total processes line name amount
  while sleep "$pause"; do
    [[ -e $job/step/started-$try_number ]] || continue
    total=0
    cat /proc/[0-9]*/stat >"$scratch/processes"
    mapfile -t processes <"$scratch/processes"
    for line in "${processes[@]}"; do
      # After the name and the state come the parent and the group. The first test only saves time.
      [[ $line == *" $1 "* && $line =~ \)\ .\ [0-9]+\ $1\  ]] || continue
      while read -r name amount _; do
        [[ $name != VmRSS: ]] || { total=$((total + amount)) && break; }
      done <"/proc/${line%% *}/status"
    done
    ((total)) || return
    ((total <= peak)) || { peak=$total && echo "$peak" >"$scratch/peak"; }
    ((pause > 8)) || pause=$((pause + 1))
  done
}
