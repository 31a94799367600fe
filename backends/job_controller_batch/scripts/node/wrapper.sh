# shellcheck shell=bash
# The batch script of every job. It is sent with start.sh, which has run `setup` by now, and others in front of it.
# Its arguments are the submission's folder, and the seconds to wait for files. All that a user wrote is data in files.
# shellcheck disable=SC2034,SC2154 # the files in front share these variables

main() {
  local submission=$1 jobs interrupted='' pool='' template='' claimant='' idle_ms=''
  set -o pipefail
  shopt -s nullglob dotglob
  umask 077
  [[ ! ${_task_action-} ]] || act_for_step
  local -A shared=()
  local patience=$2
  await_spec shared "$submission" $((SECONDS + patience))
  [[ -d $submission/fate ]] || ln -sT . "$submission/fate" 2>/dev/null
  [[ -d $submission/fate ]] || refuse 'This submission was given up, and its steps were submitted again.'

  read -r -a jobs <<<"${shared[jobs]}"
  workspace_folder=${shared[workspace_folder]}
  ((shared[steps_at_once] == 0)) || run_packed
  choose_job "${jobs[${task:-0}]}"
  # The scheduler may requeue a job whose step has ended. By its next start the step's own folder may have gone.
  [[ ! -e $submission/ended-$job_id ]] || exit 0
  await_job
  [[ ! -e $job/cancelled ]] || refuse 'The step was cancelled.'
  # Killed halfway, a claim would have no owner, and would lock out the job's next start.
  trap 'interrupted=yes' TERM INT
  claim_job || [[ $owner == "$batch_id" ]] || refuse "The step was already claimed: $owner."
  run_step
}

refuse() {
  echo "job-controller: $1" >&2
  exit 1
}

signal() {
  : >"${shared[signals]}/$job_id.$try_number.$1"
}

# choose_job ID:FIRST_TRY
choose_job() {
  job_id=${1%:*} first_try=${1#*:}
  job=$workspace_folder/jobs/$job_id try_number=$((first_try + restarts))
  try=$job/try-$try_number
}

await_job() {
  declare -gA spec=()
  local deadline=$((SECONDS + patience))
  until read_fields spec "$job/spec"; do
    ((SECONDS < deadline)) || refuse "$job cannot be read on $HOSTNAME."
    sleep 1
  done
}

# Only one claim ever succeeds. If not this one, `owner` is the batch job that made it, or "withdrawn".
claim_job() {
  local claim=$job/claim-$first_try status=0
  owner=''
  set -C
  { echo "${claimant:-$batch_id}" >"$claim"; } 2>/dev/null || status=1
  set +C
  ((status)) || return 0
  [[ ! -f $claim ]] || read -r owner <"$claim"
  [[ $owner ]] || owner="nobody, but $claim cannot be written. Is its disk or quota full?"
  return 1
}

run_step() {
  trap 'interrupted=yes' TERM INT
  mkdir -- "$try" || refuse "Cannot start in $try."
  signal "started${task:+-$task}.$node_name${claimant:+@$claimant}"

  problem=$setup_problem exit_code='' isolation='' scope='' notes=() late=() written_bytes=0
  take_room "$try/receipt.part"
  make_scratch
  [[ $problem ]] || await_inputs || [[ $interrupted ]] ||
    problem="These inputs did not reach $HOSTNAME within sync_timeout, so the command did not run"
  local began=${EPOCHREALTIME:-$SECONDS}
  if [[ ! $problem && ! $interrupted ]]; then
    run_command
  fi
  local ended=${EPOCHREALTIME:-$SECONDS}
  # From here on a signal could only cost the results.
  trap '' TERM INT
  local first_scratch=$scratch full_disks=()
  leave_full_scratch
  [[ ! $exit_code ]] || { explain_refusals; explain_missing_files; }
  finish_step
}

run_command() {
  local folder_binds
  find_cluster_folders || return
  if [[ ${spec[mpi]-} ]]; then
    run_tasks
  elif [[ ${shared[container]} == none ]]; then
    run_without_container
  else
    run_container
  fi
}

find_scratch_base() {
  local name
  base=${shared[node_scratch]:-${TMPDIR:-/tmp}}
  # A site names the job's own disk in a variable, such as $JOB_TMPDIR.
  if [[ $base =~ ^\$\{?([A-Za-z_][A-Za-z0-9_]*)\}?(.*)$ ]]; then
    name=${BASH_REMATCH[1]}
    base=${!name:-/tmp}${BASH_REMATCH[2]}
  fi
}

make_scratch() {
  local base=$pool
  [[ $base ]] || find_scratch_base
  scratch=$base/job-controller.$job_id.$try_number.$RANDOM
  if [[ ! -d $base || -e $scratch ]] || ! fill_scratch 2>/dev/null; then
    notes+=("Cannot write in $base on $HOSTNAME, so the job's own folder serves as node_scratch.")
    scratch=$try/scratch
    fill_scratch || problem="Cannot write in $scratch on $HOSTNAME."
  fi
}

fill_scratch() {
  # shellcheck disable=SC2174 # the folder itself is to be private, as the umask makes it
  mkdir -p -m 755 -- "$scratch"/{upper,work,view,container} && [[ -O $scratch && ! -L $scratch ]] || return
  { take_room "$scratch/reserve" && has_room "$scratch"; } || { remove_tree "$scratch" && return 1; }
}

finish_step() {
  [[ $exit_code == 0 && ! ${log_complaint-} ]] || note_full_remote_root
  store_receipt || { remove_scratch; exit 74; }
  # A signal may have been the scheduler's doing. Whether it was the end or a requeue, only the scheduler can say.
  local outcome=interrupted
  [[ $interrupted ]] || ((${exit_code:-0} > 128)) || outcome='done'
  # An allocation goes on, and the scheduler has nothing to say, unless the signal was for all of it.
  ((shared[steps_at_once] == 0)) || [[ $interrupted && ! -e $job/cancelled ]] && ! is_overdue || outcome='done'
  mv -- "$try/receipt.part" "$try/receipt"
  [[ $outcome != 'done' ]] || : >"$submission/ended-$job_id"
  [[ ! -s $try/log ]] || written_bytes=$((written_bytes + $(stat -c %s -- "$try/log")))
  signal "$outcome.$written_bytes"
  [[ $outcome != 'done' || ! -d $job/secrets ]] || remove_tree "$job/secrets"
  remove_scratch
  exit "${exit_code:-1}"
}

# Its allocation has stopped it at its own time limit.
is_overdue() {
  [[ $interrupted && ${spec[time_limit]-} && -e $job/overdue-$BASHPID ]]
}

remove_scratch() {
  # The kernel leaves the overlay's work folder with no permissions at all.
  [[ ! -d $first_scratch/work/work ]] || chmod -R u+rwx -- "$first_scratch/work"
  remove_tree "$first_scratch"
  [[ $scratch == "$first_scratch" ]] || remove_tree "$scratch"
}

# If the receipt cannot be stored, the controller has the step's files listed on the login node.
store_receipt() {
  local complaint
  write_receipt describe_results >"$try/receipt.part" 2>"$scratch/complaint" && return
  complaint=$(head -n 3 -- "$scratch/complaint")
  echo "job-controller: cannot store the results in $try: $complaint" >&2
  note_full_remote_root
  problem="Its results cannot be stored in $try on the cluster: ${complaint:-no room is left}"
  if [[ $isolation == overlay ]]; then
    withdraw_upper
    notes+=('What the step wrote outside its workdir is lost.')
  fi
  written_bytes=0
  write_receipt describe_scope >"$try/receipt.part" && return
  # With a receipt that lists nothing, files that were never fetched would be removed to make room.
  ((${#full_disks[@]} == 0)) && write_receipt : >"$try/receipt.part"
}

write_receipt() {
  printf '%s\0' 'job-controller receipt 1' "exit_code=$exit_code" "isolation=$isolation" "problem=$problem" \
    "interrupted=$interrupted" "node=$HOSTNAME" "began=$began" "ended=$ended" || return
  ((${#notes[@]} == 0)) || printf 'note=%s\0' "${notes[@]}"
  ((${#late[@]} == 0)) || printf 'late=%s\0' "${late[@]}"
  ((${#full_disks[@]} == 0)) || printf 'full=%s\0' "${full_disks[@]}"
  [[ ! -s $try/log ]] || printf 'log=yes\0'
  [[ ! $idle_ms ]] || printf 'idle_ms=%s\0' "$idle_ms"
  ! is_overdue || printf 'out_of_time=%s\0' "${spec[time_limit]}"
  local peak=''
  [[ ! -f $scratch/peak ]] || read -r peak <"$scratch/peak"
  # Tasks are not this shell's children, so it cannot measure them.
  [[ ${spec[mpi]-} ]] || { printf 'peak_kib=%s\0times=' "$peak" && times && printf '\0'; }
  ((shared[steps_at_once])) || ! killed_for_memory || printf 'out_of_memory=yes\0'
  "$1" && printf 'end\0'
}

# shellcheck disable=SC2329 # write_receipt calls it by name
describe_results() {
  [[ $exit_code ]] || return 0
  describe_scope || return
  [[ $isolation != overlay ]] || describe_upper || return
  copy_moved_lent_files && give_group_of "$workspace_folder" "$try/out" || return
  # The scheduler's KILL may be near.
  [[ $isolation != copy || $interrupted || ${full_disks[*]} == *remote_root* ]] || keep_copy
}

# shellcheck disable=SC2329 # write_receipt calls it by name
describe_scope() {
  [[ $exit_code ]] || return 0
  stat --printf 'stamp=%Y\0' -- "$workspace_folder/stamp" 2>/dev/null
  [[ ! -s $scratch/bases ]] || cat -- "$scratch/bases" || return
  [[ ! $scope ]] || describe_changes "$try" "$scope" "$scratch"
}

main "$@"
