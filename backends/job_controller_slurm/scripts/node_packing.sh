# shellcheck shell=bash
# On the compute node: runs many steps in one allocation. All allocations of a submission work through one list,
# and a claim decides which of them gets a step.
# shellcheck disable=SC2154 # wrapper.sh sets shared, jobs and job

run_packed() {
  local entry stopping='' ticker='' started=0
  local -A running=()
  trap 'stopping=yes' TERM INT
  for entry in "${jobs[@]}"; do
    until ((${#running[@]} < shared[steps_at_once])); do tend_steps; done
    # What is left unclaimed, the controller submits again.
    if [[ $stopping ]] || ((started > 0 && SECONDS > shared[last_start])); then break; fi
    choose_job "$entry"
    claim_job || continue
    (await_job && run_step) &
    running[$!]=$job
    started=$((started + 1))
  done
  while ((${#running[@]})); do tend_steps; done
  [[ ! $ticker ]] || kill "$ticker" 2>/dev/null
  exit 0
}

# Waits for a step to end, but for no more than a second, and passes on cancels.
tend_steps() {
  local step
  if [[ ! $ticker ]] || ! kill -0 "$ticker" 2>/dev/null; then
    sleep 1 &
    ticker=$!
  fi
  wait -n
  for step in "${!running[@]}"; do
    if ! kill -0 "$step" 2>/dev/null; then
      unset "running[$step]"
    elif [[ $stopping || -e ${running[$step]}/cancelled ]]; then
      kill -TERM "$step"
    fi
  done
}
