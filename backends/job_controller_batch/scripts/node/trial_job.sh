# shellcheck shell=bash
# The job of `doctor`. It is sent with the wrapper's functions in front, so it tries what a step would.
# Its arguments are its folder, and the seconds to wait for that.
# shellcheck disable=SC2034,SC2154 # the files in front share these variables

try_node() {
  workspace_folder=$1 job_id=doctor
  local -A shared=()
  local mode runtime said problem pool='' template=''
  set -o pipefail
  shopt -s nullglob dotglob
  umask 077
  await_spec shared "$1" $((SECONDS + $2))
  exec 9>"$1/answer.part" || exit 73
  tell node "$node_name"
  [[ ! $setup_problem ]] || tell setup "$setup_problem"
  if [[ ${shared[container]} != none ]]; then
    if locate_runtime 9>&-; then tell runtime "$("$runtime" --version 2>&1)"; else tell no_runtime "$problem"; fi
  fi
  if [[ ! ${shared[image]} && ${shared[container]} != none ]]; then
    shared[image]=$1/image
    said=$(make_image "$1/image" 2>&1 9>&-) || { tell image "$said" && shared[modes]=''; }
  fi
  interrupted=''
  trap 'interrupted=yes' TERM INT
  for mode in ${shared[modes]}; do
    [[ $interrupted ]] || try_isolation "$mode"
  done
  exec 9>&-
  # A site's version of the queue may lag, and list no job that has ended.
  local deadline=$((SECONDS + $2))
  until [[ -e $1/was-listed || $interrupted ]] || ((SECONDS > deadline)); do sleep 0.2; done
  mv -- "$1/answer.part" "$1/answer" || exit 73
}

tell() {
  printf '%s=%s\0' "$1" "$2" >&9
}

# make_image FOLDER: the least that a runtime starts, which is the node's own bash and its libraries.
make_image() (
  umask 022
  unset LD_LIBRARY_PATH LD_PRELOAD
  mkdir -p -- "$1"/{bin,dev,etc,home,proc,sys,tmp,var/tmp} && touch -- "$1"/etc/{passwd,group} || exit
  cp -L -- /bin/bash "$1/bin/bash" && ln -s bash "$1/bin/sh" || exit
  libraries=$(ldd /bin/bash) || exit
  for word in $libraries; do
    [[ $word != /* ]] || { mkdir -p -- "$1${word%/*}" && cp -L -- "$word" "$1$word"; } || exit
  done
)

# Tells what is wrong with the mode, which is nothing if it works.
try_isolation() {
  job=$workspace_folder/$1 try=$workspace_folder/$1/try try_number=0
  problem='' exit_code='' isolation='' scope='' notes=()
  declare -gA spec=([workspace]=/job-controller-doctor [workdir]=own [image]=${shared[image]} [isolation]=$1)
  spec[start_in]=${spec[workspace]}/own
  mkdir -p -- "$job/step" "$try"
  make_scratch
  ((${#notes[@]} == 0)) || tell scratch "${notes[0]}"
  try_step "$1" 9>&-
  [[ $problem || ! -e $workspace_folder/mirror/stray ]] || problem='A write reached the files of other steps.'
  tell "$1" "$problem"
  [[ $1 != overlay ]] || ! is_unfit "$(stat -f -c '%t %T' -- "$workspace_folder")" "$NFS" || tell nfs yes
  # Steps try an overlay again, whatever an earlier one has found.
  [[ $problem || $1 != overlay ]] || rm -f -- "${workspace_folder%/*}/nodes/$HOSTNAME.overlay"
  remove_tree "$scratch"
}

try_step() {
  : >"$job/step/environment"
  # shellcheck disable=SC2016
  echo 'cd .. && read -r word <input && echo "$word" >own/output || exit; echo >stray' >"$job/step/command"
  [[ $1 != readonly ]] || echo '[ ! -e stray ]' >>"$job/step/command"
  [[ $problem ]] || if [[ ${shared[container]} == none ]]; then run_on_node; else run_container; fi
  [[ $problem ]] || [[ $exit_code == 0 && $(<"$try/out/own/output") == word ]] ||
    problem="The step cannot use its workspace: $(tail -n 3 -- "$try/log")"
}

try_node "$@"
