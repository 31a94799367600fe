# shellcheck shell=bash
# On the compute node: starts the step's container.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and node_*.sh share these variables

# The first thing that runs in the container. Its marker tells a step that failed from one that never began.
# Its arguments are the try, the folder to start in, and where step/ and secrets/ are.
# shellcheck disable=SC2016
LAUNCHER='
  exec 2>&1 </dev/null
  [ "$3" != /.job-controller ] || unset APPTAINER_BIND SINGULARITY_BIND
  . "$3/step/environment"
  [ ! -f "$3/secrets/environment" ] || . "$3/secrets/environment"
  umask 022
  [ -d "$2" ] && cd "$2" || cd "$REANA_WORKSPACE"
  unset OLDPWD
  true >"$3/step/started-$1" || exit
  command -v bash >/dev/null && exec bash "$3/step/command"
  exec sh "$3/step/command"
'

run_on_node() {
  local status
  # shellcheck disable=SC2034 # for the receipt
  if make_copy 2>"$scratch/runtime" && ln -sfT -- "$try/out" "$job/workspace" 2>"$scratch/runtime"; then
    scope=.
    describe_account_environment >"$scratch/environment"
    supervise exec -c "$BASH" --norc -c ". ./environment$LAUNCHER" \
      launch "$try_number" "$job/workspace/${spec[workdir]}" "$job"
    isolation=copy exit_code=$status
  else
    problem="The workspace cannot be copied on $HOSTNAME: $(<"$scratch/runtime")"
  fi
}

# Shell text that gives a bash with no environment that of login scripts and `setup`.
describe_account_environment() {
  printf '%s\n' "$_exports"
  declare -f take_environment_back
  echo 'take_environment_back'
  describe_job_name "${spec[job_name]-}"
}

# Sets `isolation` and `exit_code` if the step began, else `problem`.
run_container() {
  local runtime file_systems container image mode modes obstacle complaint='' lent_group='' overlay_gid
  find_runtime || return
  note_mounts_of_setup
  read -r -a modes <<<"${spec[isolation]}"
  for mode in "${modes[@]}"; do
    [[ ! $complaint ]] || notes+=("Trying isolation: $mode, since $complaint")
    if [[ $mode != overlay ]] || ! overlay_is_ruled_out; then
      start_in "$mode" && return
      [[ ! $interrupted ]] || return
      obstacle=$(last_complaint)
      blame_failure "$mode" || return
    fi
    complaint="isolation: $mode does not work on $HOSTNAME: $obstacle"
  done
  problem="The step did not start, since $complaint"
}

# blame_failure MODE: fails, and sets `problem`, if the image is itself the trouble. No workspace is copied for that.
blame_failure() {
  if ! with_image image_starts plain; then
    notes=()
    problem="The container does not start on $HOSTNAME: $(last_complaint)"
    return 1
  fi
  [[ $1 != overlay ]] || remember_overlay_failure
  return 0
}

# Fails if the step did not begin.
start_in() {
  local binds=() launch=(launch "$try_number" "${spec[start_in]}" /.job-controller)
  add_binds_of_setup
  prepare_view "$1" 2>"$scratch/runtime" || return
  add_site_binds
  if [[ $template && $1 == overlay ]]; then
    begins overlay in_template /bin/sh -c ". /.job-controller/image/environment$LAUNCHER" "${launch[@]}" && return
    notes+=("The step starts a container of its own: $(last_complaint)")
  fi
  with_image start_container "$1"
}

# shellcheck disable=SC2329 # with_image calls it by name
start_container() {
  local command=("${container[@]}" "${binds[@]}" "$image" /bin/sh -c "$LAUNCHER" "${launch[@]}")
  if [[ $1 == overlay ]]; then
    begins "$1" in_overlay "$try/log" "${command[@]}"
  else
    begins "$1" exec "${command[@]}"
  fi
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
  local repository repositories from to access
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
  (close_other_descriptors && cd -- "$scratch" && "$@") </dev/null >>"$try/log" 2>"$scratch/runtime" &
  child=$!
  sample_memory "$child" </dev/null >/dev/null 2>&1 &
  sampler=$!
  disown
  set +m
  [[ $interrupted ]] || wait "$child" 2>/dev/null
  if [[ $interrupted ]]; then
    # The scheduler's KILL follows soon, and the receipt has to be written before it.
    kill -TERM -- "-$child" 2>/dev/null
    # sg may be the step's parent, and does not wait for it.
    while ((patience--)) && kill -0 -- "${lent_group:+-}$child" 2>/dev/null; do sleep 0.1; done
  fi
  kill -KILL -- "-$child" "-$sampler" 2>/dev/null
  wait "$child" 2>/dev/null
  status=$?
}

# Our locks, and whatever `setup` has left open.
close_other_descriptors() {
  local descriptor
  for descriptor in /proc/self/fd/*; do
    descriptor=${descriptor##*/}
    ((descriptor < 3)) || exec {descriptor}>&-
  done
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
