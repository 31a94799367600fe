# shellcheck shell=bash
# On the compute node: runs many steps in one allocation. All allocations of a submission work through one list,
# and a claim decides which of them gets a step.
# shellcheck disable=SC2154 # wrapper.sh sets shared, jobs and job

run_packed() {
  local entry stopping='' ticker='' started=0 lifeline
  local -A running=()
  trap 'stopping=yes' TERM INT
  open_pool
  for entry in "${jobs[@]}"; do
    until ((${#running[@]} < shared[steps_at_once])); do tend_steps; done
    choose_job "$entry"
    [[ ! -e $job/claim-$first_try ]] || continue
    choose_template
    # What is left unclaimed, the controller submits again.
    if [[ $stopping ]] || ((started > 0 && SECONDS > shared[last_start])); then break; fi
    claim_job || continue
    (
      [[ ! $pool ]] || exec {lifeline}>&-
      await_job && run_step
    ) &
    running[$!]=$job
    started=$((started + 1))
  done
  while ((${#running[@]})); do tend_steps; done
  [[ ! $ticker ]] || kill "$ticker" 2>/dev/null
  close_pool
  exit 0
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
  local step
  for step in "${!running[@]}"; do
    if ! kill -0 "$step" 2>/dev/null; then
      unset "running[$step]"
    elif [[ $stopping || -e ${running[$step]}/cancelled ]]; then
      kill -TERM "$step"
    fi
  done
}
