# shellcheck shell=bash
# On the compute node: keeps an allocation for later steps. The controller lists waiting steps in offers, which all
# allocations of a shape read, and a claim decides which of them gets a step.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and packing.sh share these variables

# An idle allocation leaves so long before its time limit.
LEAVING_SECONDS=20
LONGEST_NAP_MS=500

run_lingering() {
  local now idle_since last_news nap
  local -A first_seen=() due=()
  # The controller has already judged the steps of an allocation that the scheduler has requeued.
  ((restarts == 0)) && ! is_dismissed || return 0
  claimant=${submission##*/}
  signal_allocation "started.$node_name"
  read_clock
  idle_since=$now last_news=$now
  exec {nap}<> <(:)
  # Where `setup` fails, every step would.
  if start_steps "${jobs[@]}" && [[ ! $setup_problem ]]; then
    may_overrun=''
    while take_offers && is_still_wanted; do take_nap; done
  fi
  read_clock
  is_dismissed || signal_allocation "done.$((now - ${idle_since:-now}))"
}

signal_allocation() {
  : >"${shared[signals]}/$claimant.${task:-0}.$1"
}

# Sets `now`, in milliseconds.
read_clock() {
  now=$((SECONDS * 1000))
  [[ ! ${EPOCHREALTIME-} ]] || now=$((${EPOCHREALTIME//[!0-9]/} / 1000))
}

# Opening a folder makes NFS ask again what is in it.
refresh() {
  : <"$1/"
} 2>/dev/null

is_dismissed() {
  refresh "$submission"
  [[ -e $submission/dismissed || ! -e $submission/spec ]]
}

# Fails once the allocation is to start no more steps.
take_offers() {
  local offer offers=("$workspace_folder/offers/${shared[shape]}".*)
  # After the listing, so that no offer is taken which is newer than the dismissal.
  ! is_dismissed || return
  ((${#offers[@]})) || { refresh "$workspace_folder" && first_seen=() due=(); }
  for offer in "${offers[@]}"; do
    ((SECONDS < ${due[$offer]:-0})) || take_offer || return
  done
  return 0
}

# A step whose folder is not there has been cleaned up, or is late. So its offer is looked at again for a while.
take_offer() {
  local -A offered=()
  local entries unseen=''
  read_fields offered "$offer" 2>/dev/null || return 0
  read -r -a entries <<<"${offered[jobs]}"
  refresh "$workspace_folder/jobs"
  start_steps "${entries[@]}" || return
  if [[ $unseen ]] && ((SECONDS < ${first_seen[$offer]:=$SECONDS} + patience)); then
    due[$offer]=$((SECONDS + 1))
  else
    rm -f -- "$offer"
  fi
  return 0
}

# For a step that this allocation has just claimed.
note_claim() {
  # The cache and `gc` look for this token in the queue.
  printf '%s' "$claimant" >"$job/token"
  idle_ms=$((now - ${idle_since:-now})) idle_since='' last_news=$now
}

is_still_wanted() {
  local before=${#running[@]}
  pass_on_cancels
  read_clock
  ((${#running[@]} == before)) || last_news=$now
  # Of a step that has died with no word, the controller learns only when its allocation ends.
  [[ ! $stopping && ! $has_lost_step ]] && ((SECONDS + LEAVING_SECONDS < shared[allocation_seconds])) || return
  ((${#running[@]} == 0)) || return 0
  [[ $idle_since ]] || idle_since=$now
  ((now - idle_since < shared[linger_ms]))
}

# With no process. The longer nothing has happened, the less often the shared disk is asked.
take_nap() {
  local pause=$((20 + (now - last_news) / 40)) seconds
  ((pause >= 20 && pause < LONGEST_NAP_MS)) || pause=$LONGEST_NAP_MS
  printf -v seconds '0.%03d' "$pause"
  read -r -t "$seconds" -u "$nap" _ || (($? > 128)) || sleep "$seconds"
}
