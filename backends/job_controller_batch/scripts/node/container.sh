# shellcheck shell=bash
# On the compute node: starts the step's container.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and node_*.sh share these variables

# The first thing that runs in the container. Its marker tells a step that failed from one that never began.
# Its arguments are that marker, the folder to start in, and where step/ and secrets/ are. A lent file may follow:
# a runtime that cannot make a bind read-only may only warn, and a write would then reach the mirror.
# shellcheck disable=SC2016
LAUNCHER='
  exec 3>&2 2>&1 </dev/null
  [ "$3" != /.job-controller ] || unset APPTAINER_BIND SINGULARITY_BIND
  . "$3/step/environment"
  [ ! -f "$3/secrets/environment" ] || . "$3/secrets/environment"
  umask 022
  [ -d "$2" ] && cd "$2" || cd "$REANA_WORKSPACE"
  unset OLDPWD
  [ $# -lt 4 ] || ! (true >>"$4") 2>/dev/null ||
    { echo "the runtime makes no read-only binds. Set isolation: copy." >&3; exit 1; }
  echo "$1" >&3 || exit
  exec 3>&-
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
      launch "$BEGIN_MARKER" "$job/workspace/${spec[workdir]}" "$job" ||
      [[ $interrupted ]] || problem="The step did not start on $HOSTNAME. Its log says why."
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
  local binds=() launch=(launch "$BEGIN_MARKER" "${spec[start_in]}" /.job-controller)
  add_binds_of_setup
  add_cluster_folders
  prepare_view "$1" 2>"$scratch/runtime" || return
  [[ ! ${spec[second_path]-} ]] || add_bind "$try/out/${spec[second_folder]}" "${spec[second_path]}" rw
  add_site_binds
  if [[ $template ]] && template_serves "$1"; then
    begins "$1" in_template "$1" /bin/sh -c ". /.job-controller/image/environment$LAUNCHER" "${launch[@]}" && return
    notes+=("The step starts a container of its own: $(last_complaint)")
  fi
  with_image start_container "$1"
}

# shellcheck disable=SC2329 # with_image calls it by name
start_container() {
  local command=("${container[@]}" "${binds[@]}" "$image" /bin/sh -c "$LAUNCHER" "${launch[@]}")
  if [[ $1 == overlay ]]; then
    begins "$1" in_overlay "$STEP_OUTPUT" "${command[@]}"
  else
    begins "$1" exec "${command[@]}"
  fi
}

# begins ISOLATION COMMAND...
begins() {
  local status
  [[ ! $interrupted ]] || return
  supervise "${@:2}" || return
  # shellcheck disable=SC2034 # for the receipt
  isolation=$1 exit_code=$status
}

add_site_binds() {
  local repository repositories from to access
  [[ ! ${shared[binds]} ]] || while IFS=: read -r from to access; do
    add_bind "$from" "${to:-$from}" "${access:-rw}"
  done <<<"${shared[binds]}"
  add_bind "$job/step" /.job-controller/step ro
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
