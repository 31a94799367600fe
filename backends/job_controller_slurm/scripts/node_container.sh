# shellcheck shell=bash
# On the compute node: starts the step's container.
# shellcheck disable=SC2154 # wrapper.sh sets spec, job, scratch, try and try_number

# The first thing that runs in the container. Its marker tells a step that failed from one that never began.
# shellcheck disable=SC2016
LAUNCHER='
  exec 2>&1 </dev/null
  . /.job-controller/step/environment
  [ ! -f /.job-controller/secrets/environment ] || . /.job-controller/secrets/environment
  umask 022
  [ -d "$2" ] && cd "$2" || cd "$REANA_WORKSPACE"
  true >"/.job-controller/step/started-$1" || exit
  command -v bash >/dev/null && exec bash /.job-controller/step/command
  exec sh /.job-controller/step/command
'

# Sets `isolation` and `exit_code` if the step began, else `problem`.
run_container() {
  local runtime mode modes complaint='' ways=(mount)
  runtime=$(type -P apptainer || type -P singularity) || {
    problem="Neither apptainer nor singularity is on the PATH of $HOSTNAME."
    problem+=" If the site needs \`module load\` first, put that line in the backend's \`setup\` setting."
    return
  }
  [[ -e ${spec[image]} ]] || {
    problem="The image ${spec[image]} is not on $HOSTNAME. Check its path, and image_map."
    return
  }
  # Without FUSE, an unprivileged runtime cannot mount a SIF file, but it can unpack one.
  [[ -d ${spec[image]} ]] || ways+=(unpack)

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
  [[ $1 == mount ]] || options+=(--unsquash)
}

# Fails if the step did not begin.
start_in() {
  local binds=() way options command status
  prepare_view "$1" 2>"$scratch/runtime" || return
  add_site_binds
  for way in "${ways[@]}"; do
    [[ ! $interrupted ]] || return
    runtime_options "$way"
    command=("$runtime" "${options[@]}" "${binds[@]}" "${spec[image]}")
    command+=(/bin/sh -c "$LAUNCHER" launch "$try_number" "${spec[start_in]}")
    if [[ $1 == overlay ]]; then command=(in_overlay "${command[@]}"); else command=(exec "${command[@]}"); fi
    supervise "${command[@]}"
    if [[ -e $job/step/started-$try_number ]]; then
      # shellcheck disable=SC2034 # for the receipt
      isolation=$1 exit_code=$status
      return 0
    fi
  done
  return 1
}

add_site_binds() {
  local repository repositories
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
  local child patience=50
  set -m
  (cd -- "$scratch" && "$@") </dev/null >>"$try/log" 2>"$scratch/runtime" &
  child=$!
  set +m
  [[ $interrupted ]] || wait "$child" 2>/dev/null
  if [[ $interrupted ]]; then
    # Slurm's KILL follows soon, and the receipt has to be written before it.
    kill -TERM -- "-$child" 2>/dev/null
    while ((patience--)) && kill -0 "$child" 2>/dev/null; do sleep 0.1; done
  fi
  kill -KILL -- "-$child" 2>/dev/null
  wait "$child" 2>/dev/null
  status=$?
}
