# shellcheck shell=bash
# On the compute node: runs many steps in one allocation. All allocations of a submission work through one list,
# and a claim decides which of them gets a step.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and lingering.sh share these variables

run_packed() {
  # The first step starts however little time is left, or it might never run.
  local stopping='' ticker='' may_overrun=yes has_lost_step='' checked=-1 lifeline
  local -A running=() deadlines=()
  trap 'stopping=yes' TERM INT
  open_pool
  if [[ ${shared[shape]-} ]]; then run_lingering; else start_steps "${jobs[@]}"; fi
  while ((${#running[@]})); do tend_steps; done
  [[ ! $ticker ]] || kill "$ticker" 2>/dev/null
  close_pool
  exit 0
}

# start_steps ID:FIRST_TRY...: fails once the allocation is to start no more. The controller submits the rest again.
# Sets `unseen` if it has passed over a step whose files are not there.
start_steps() {
  local entry
  local -A next=()
  for entry in "$@"; do
    choose_job "$entry"
    [[ ! -e $job/claim-$first_try ]] || continue
    until ((${#running[@]} < shared[steps_at_once])); do tend_steps; done
    [[ ! -e $job/claim-$first_try ]] || continue
    next=()
    read_fields next "$job/spec" 2>/dev/null || [[ ! ${shared[shape]-} ]] || { unseen=yes && continue; }
    read_clock
    choose_template
    [[ ! $stopping ]] && has_time_for "${next[time_limit]-}" || return
    claim_job || continue
    [[ ! ${shared[shape]-} ]] || note_claim
    (
      trap 'interrupted=yes' TERM INT
      [[ ! $pool ]] || exec {lifeline}>&-
      await_job && run_step
    ) &
    running[$!]=$job may_overrun=''
    [[ ! ${next[time_limit]-} ]] || deadlines[$!]=$((SECONDS + next[time_limit] + 1))
  done
  return 0
}

# has_time_for SECONDS: a step with no limit of its own is promised `longest_step`.
has_time_for() {
  local last_start=${shared[last_start]}
  [[ ! $1 ]] || last_start=$((shared[allocation_seconds] - $1))
  [[ $may_overrun ]] || ((SECONDS <= last_start))
}

# Waits for a step to end, but for no more than a second.
tend_steps() {
  if [[ ! $ticker ]] || ! kill -0 "$ticker" 2>/dev/null; then
    sleep 1 &
    ticker=$!
  fi
  wait -n
  pass_on_cancels
}

pass_on_cancels() {
  local step is_due=$((SECONDS != checked))
  checked=$SECONDS
  for step in "${!running[@]}"; do
    if ! kill -0 "$step" 2>/dev/null; then
      [[ -e $submission/ended-${running[$step]##*/} ]] || has_lost_step=yes
      unset "running[$step]" "deadlines[$step]"
    elif [[ $stopping ]] || { ((is_due)) && must_stop "$step"; }; then
      kill -TERM "$step"
    fi
  done
}

# must_stop PROCESS: has its step been cancelled, or reached its own time limit?
must_stop() {
  local folder=${running[$1]} deadline=${deadlines[$1]-}
  refresh "$folder"
  [[ ! -e $folder/cancelled ]] || return 0
  [[ $deadline ]] && ((SECONDS >= deadline)) || return
  : >"$folder/overdue-$1"
  return 0
}
