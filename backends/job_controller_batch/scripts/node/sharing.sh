# shellcheck shell=bash
# On the compute node: spares packed steps the start of the container runtime, which costs more than all the rest.
# The runtime starts once for each image, as a template that only waits. Each step gets a copy of the template's
# mount namespace, with its own folders mounted over the template's empty ones.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and packing.sh share these variables

MOST_TEMPLATES=4
# A mount's source must be in the same namespace, so the template has the node's folders here. Steps find it empty.
NODE_SIDE=.job-controller/node

# shellcheck disable=SC2016
TEMPLATE_COMMAND='
  ! (true >/.job-controller-probe) 2>/dev/null || { echo "its root can be written" >&2; exit 1; }
  { export -p && (export -pf) 2>/dev/null; } >"$1/image/environment"
  echo $$ >"$1/process"
  read -r _
'

# Sets `pool`, which holds the templates and all steps' scratch folders. Templates end when `lifeline` is closed.
open_pool() {
  local base
  declare -gA templates=()
  [[ ${shared[container]} != none && ! $setup_problem ]] || return
  find_scratch_base
  pool=$base/job-controller.$batch_id.$RANDOM
  mkdir -- "$pool" 2>/dev/null && mkfifo -- "$pool/lifeline" && exec {lifeline}<>"$pool/lifeline" || pool=''
}

close_pool() {
  [[ $pool ]] || return 0
  exec {lifeline}>&-
  wait
  remove_tree "$pool"
}

# Sets `template` to the folder of the one that suits the job, if there can be one.
choose_template() {
  local -A spec=()
  local kind view=plain secrets=("$job"/secrets/fi[l]es "$job"/secret[s])
  template=''
  [[ $pool ]] && read_fields spec "$job/spec" && [[ ! ${spec[second_path]-} ]] || return
  [[ ${spec[isolation]} != overlay* ]] || view=overlay
  kind="$view ${#secrets[@]} ${spec[cvmfs]} ${spec[image]}"
  kind+=" ${spec[cluster_folders]-} ${spec[limits_folders]-} ${spec[allowed_folders]-}"
  [[ ! ${shared[shape]-} ]] || kind+=$(describe_versions 2>/dev/null)
  if [[ ! ${templates[$kind]+known} ]] && ((${#templates[@]} < MOST_TEMPLATES)); then
    template=$pool/template-${#templates[@]}
    start_template "${secrets[@]#"$job"/}" || {
      echo "job-controller: each step starts its own container: $(scratch=$template last_complaint)" >&2
      template=''
    }
    templates[$kind]=$template
  fi
  template=${templates[$kind]-}
}

# An allocation that stays may outlive an image or a bound folder, and an earlier step may have made it anew.
describe_versions() {
  local folders
  [[ ${spec[image]} != "$workspace_folder"/* || ! -d ${spec[image]} ]] || echo "${spec[epoch]} ${spec[changes_to]}"
  if [[ ${spec[cluster_folders]-} ]]; then
    mapfile -t folders <<<"${spec[cluster_folders]}"
    stat -L -c '%d %i' -- "${folders[@]#* }"
  fi
  exec stat -L -c '%i %s %.9Y' -- "${spec[image]/#\~\//$HOME/}"
}

# start_template SECRETS_FOLDER...
start_template() {
  local job=$template scratch=$template binds=() notes=() problem='' interrupted=''
  local runtime file_systems container image obstacle lent_group='' overlay_gid folder_binds
  mkdir -p -- "$template"/{container,upper,work,view,step,image} "${@/#/$template/}" || return
  { find_cluster_folders && find_runtime; } || { echo "$problem" >"$template/runtime" && return 1; }
  local modes='overlay copy readonly' probed=overlay
  if [[ $view != overlay ]] || overlay_is_ruled_out; then
    modes='copy readonly' probed=namespace lent_group='' overlay_gid=${GROUPS[0]}
  elif [[ $lent_group ]]; then
    modes=overlay
  fi
  add_binds_of_setup
  add_cluster_folders
  add_bind "$template/view" "${spec[workspace]}" ro
  add_site_binds
  add_bind "$template/image" /.job-controller/image ro
  add_bind "$pool" "/$NODE_SIDE/pool" rw
  add_bind "$workspace_folder" "/$NODE_SIDE/rw" rw
  add_bind "$workspace_folder" "/$NODE_SIDE/ro" ro
  with_image start_keeper "$probed" || return
  local keeper process
  read -r keeper <"$template/keeper" && read -r process <"$template/process" || return
  { echo "$keeper $process $modes" && plan_mounts; } <"/proc/$process/mountinfo" >"$template/plan" 2>"$template/runtime"
}

# The keeper stays root of the outer user namespace, which steps enter to mount.
# shellcheck disable=SC2329 # with_image calls it by name
start_keeper() {
  local child
  (
    close_other_descriptors && cd -- "$template" || exit
    # shellcheck disable=SC2016
    exec_in_mirrors_group /dev/null unshare -Ur sh -c 'echo $$ >keeper; unshare -U "$@"; exit' keeper \
      --map-user="$UID" --map-group="$overlay_gid" "${container[@]}" "${binds[@]}" "$image" \
      /bin/sh -c "$TEMPLATE_COMMAND" template "/$NODE_SIDE/pool/${template##*/}"
  ) <"$pool/lifeline" >/dev/null 2>"$template/runtime" &
  child=$!
  until [[ -s $template/process || $stopping ]] || ! kill -0 "$child" 2>/dev/null; do
    sleep 0.05
    pass_on_cancels
  done
  interrupted=$stopping
  [[ -s $template/process ]]
}

# Turns the template's mountinfo into the fstab that gives a step its own folders. Both files escape paths alike.
# Paths are relative to the container's root. @scratch@, @job@, @out@ and @path@ are filled in for each step.
# A line that starts with "@if KIND@" is for steps with that isolation, for their workdir, or for each lent file.
plan_mounts() {
  local id parent root target own lines=() has_view=''
  local -A sources=() targets=()
  while read -r id parent _ root target _; do
    own=${root##*/"${pool##*/}/${template##*/}"/}
    case $own in
      container/*) sources[$id]=@scratch@/$own && lines+=("@scratch@/$own .$target none rbind") ;;
      step | secrets*) lines+=("$NODE_SIDE/ro/@job@/$own .$target none bind") ;;
      view)
        own=volatile,userxattr,lowerdir=$NODE_SIDE/ro/mirror,upperdir=@scratch@/upper,workdir=@scratch@/work
        lines+=(
          "@if overlay@overlay .$target overlay $own"
          "@if readonly@$NODE_SIDE/ro/mirror .$target none bind"
          "@if copy@$NODE_SIDE/rw/@out@ .$target none bind"
          "@if workdir@$NODE_SIDE/rw/@out@/@path@ .$target/@path@ none bind"
          "@if lent@$NODE_SIDE/ro/@out@/@path@ .$target/@path@ none bind"
        )
        has_view=yes
        ;;
      *)
        # The step's own /tmp or home would hide what the site has bound below them.
        if [[ ${sources[$parent]-} ]]; then
          echo ".$target ${sources[$parent]}${target#"${targets[$parent]}"} none rbind"
        elif [[ ${targets[$parent]-} ]]; then
          echo "$target is bound within a step's own folder" >&2 && return 1
        fi
        [[ $target != /dev/shm ]] || lines+=('tmpfs ./dev/shm tmpfs nosuid,nodev,mode=1777')
        continue
        ;;
    esac
    targets[$id]=$target
  done
  [[ $has_view ]] || { echo "the workspace is not among its mounts" >&2 && return 1; }
  printf '%s\n' "${lines[@]}" "tmpfs $NODE_SIDE tmpfs ro"
}

# template_serves MODE
template_serves() {
  local modes
  [[ $template ]] && read -r _ _ modes <"$template/plan" && [[ " $modes " == *" $1 "* ]]
}

# describe_mounts MODE: the step's fstab, from the plan on standard input.
describe_mounts() {
  local line lines path paths character escaped
  mapfile -t lines
  for line in "${lines[@]}"; do
    paths=()
    case $line in
      '@if workdir@'*) [[ $1 == copy || ! ${spec[workdir]} ]] || paths=("${spec[workdir]}") ;;
      '@if lent@'*) [[ $1 != copy || ! -f $try/lent ]] || { mapfile -t paths <"$try/lent" && paths=("${paths[@]#* ./}"); } ;;
      "@if $1@"*) paths=('') ;;
      '@if '*) ;;
      *) paths=('') ;;
    esac
    line=${line#@if *@} line=${line//@scratch@/$NODE_SIDE/pool/${scratch##*/}}
    line=${line//@job@/jobs/$job_id} line=${line//@out@/jobs/$job_id/${try##*/}/out}
    for path in "${paths[@]}"; do
      for character in \\ ' ' $'\t' $'\n'; do
        printf -v escaped '\\%03o' "'$character"
        path=${path//"$character"/"$escaped"}
      done
      printf '%s\n' "${line//@path@/"$path"}"
    done
  done
}

# in_template MODE COMMAND...: runs it in the step's own copy of the template.
in_template() {
  local keeper process
  { read -r keeper process _ && describe_mounts "$1"; } <"$template/plan" >fstab || return
  [[ $1 == overlay ]] || lent_group=''
  shift
  cp -RT --preserve=mode -- "$template/container" container || return
  # The node stays the root, since the programs are its own, until the last of them enters the container's.
  # shellcheck disable=SC2016
  exec_in_mirrors_group "$STEP_OUTPUT" \
    nsenter --preserve-credentials --user="/proc/$keeper/ns/user" --mount="/proc/$process/ns/mnt" \
    --root=/ --wd="/proc/$process/root" unshare -m --propagation unchanged "$BASH" -c '
      mount --all --no-mtab --no-canonicalize --fstab "$1" && hash nsenter || exit
      exec -c setpriv --no-new-privs "${BASH_CMDS[nsenter]}" --preserve-credentials --user="$2" --root=. --wd=. "${@:3}"
    ' template "$scratch/fstab" "/proc/$process/ns/user" "$@"
}
