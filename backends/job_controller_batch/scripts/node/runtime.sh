# shellcheck shell=bash
# On the compute node: finds Apptainer or Singularity, and says how to call it.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and container.sh share these variables

# Sets `runtime` and `file_systems`, else `problem`.
find_runtime() {
  locate_runtime || return
  [[ ${spec[image]} != \~/* ]] || spec[image]=$HOME/${spec[image]:2}
  [[ -e ${spec[image]} ]] || {
    problem="The image ${spec[image]} is not on $HOSTNAME. Check its path, and image_map."
    return 1
  }
  # The runtime is written in Go, and spends a tenth of its start on collecting garbage. --cleanenv drops this.
  export GOGC=${GOGC:-800}
  pass_allocation_to_container
  read_file_systems
}

locate_runtime() {
  local finding profile
  if hash apptainer 2>/dev/null || hash singularity 2>/dev/null; then
    runtime=${BASH_CMDS[apptainer]:-${BASH_CMDS[singularity]}}
  elif recall runtime true && [[ -x $finding ]]; then
    runtime=$finding
  elif profile=$(read_profile "$LOGIN_SHELL_SECONDS"); then
    runtime=$(apply_profile "$profile"; type -P apptainer || type -P singularity) && remember runtime '' "$runtime"
    profile=''
  else
    runtime=''
  fi
  [[ ! $runtime ]] || return 0
  problem="Neither apptainer nor singularity is on the PATH of $HOSTNAME.${profile:+ $profile}"
  problem+=" If the site needs \`module load\` first, put that line in the backend's \`setup\` setting."
  return 1
}

# use_image PATH FILE_SYSTEM: sets `container`, the runtime's command line short of its binds and the image, and `image`.
use_image() {
  image=$1
  # The default binds of $HOME and /tmp would show the step other steps' files.
  container=("$runtime" --quiet exec --contain --cleanenv --workdir "$scratch/container" --pwd /)
  [[ ! ${spec[gpu_flag]} ]] || container+=("${spec[gpu_flag]}")
  export {APPTAINER,SINGULARITY}_TMPDIR="$scratch"
  if [[ ! -d $image ]]; then
    # A runtime that cannot mount the file would unpack it for this step alone. With no place for that, it fails.
    export {APPTAINER,SINGULARITY}_TMPDIR=/dev/null
  elif is_unfit "$2" "$NO_OVERLAY"; then
    # Apptainer puts an overlay of its own on an image folder, and not every version looks where that is.
    export APPTAINER_UNDERLAY=1
  fi
}

# image_starts MODE: with nothing of the step's.
image_starts() {
  probe "$1" "${container[@]}" "$image" /bin/sh -c :
}

# probe MODE COMMAND...
probe() (
  cd -- "$scratch" || exit
  exec </dev/null >/dev/null 2>runtime
  case $1 in
    overlay) in_overlay /dev/null "${@:2}" ;;
    namespace) exec unshare -Ur unshare -U --map-user="$UID" --map-group="${GROUPS[0]}" "${@:2}" ;;
    *) exec "${@:2}" ;;
  esac
)

# The lines that name the last failure. A usage text may follow them.
last_complaint() {
  local said
  said=$(grep -aE -m 3 'FATAL|ERROR|^Error|(unrecognized|invalid) option' -- "$scratch/runtime") ||
    said=$(tail -n 3 -- "$scratch/runtime")
  [[ $said != *option*--map-user* ]] || said+=', so its util-linux is older than 2.35'
  printf '%s' "$said"
}

# Adds to `binds` what `setup` has asked for in the runtime's variables. Left there, it could hide the step's own
# folders, which must be mounted last.
add_binds_of_setup() {
  local name entry entries destination
  for name in {APPTAINER,SINGULARITY}_{BIND,BINDPATH}; do
    IFS=, read -r -a entries <<<"${!name-}"
    for entry in "${entries[@]}"; do
      destination=${entry#*:} destination=${destination%%:*}
      [[ ! $entry || ${destination%/} == "${spec[workspace]}" ]] || binds+=(--bind "$entry")
    done
    export -n "${name?}"
  done
}

note_mounts_of_setup() {
  local name
  for name in {APPTAINER,SINGULARITY}_{BIND,BINDPATH,MOUNT,HOME,OVERLAY,OVERLAYIMAGE}; do
    [[ ! ${!name-} ]] || notes+=("\`setup\` sets $name=${!name}, so the step shares those folders with other steps.")
  done
}
