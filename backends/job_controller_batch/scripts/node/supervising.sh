# shellcheck shell=bash
# On the compute node: watches over a running step, its output and its processes. processes.sh finds the latter.
# shellcheck disable=SC2034,SC2154 # wrapper.sh and container.sh share these variables

# What the launcher prints on the runtime's standard error, to which the step itself has no descriptor.
BEGIN_MARKER='job-controller: the step begins'
# Where a command that has gone through `sg` finds the step's output again.
STEP_OUTPUT=/dev/stdin
LOG_SECONDS=60

# supervise COMMAND...: sets `status`, and leaves nothing of it running. Fails if the step did not begin.
supervise() {
  local child sampler process_tag copier to_log from_copier runtime_errors began=0
  # Held open, since a node's cleaner may remove the file, and a step that has begun must not be started again.
  exec {runtime_errors}<>"$scratch/runtime" || { status=1 && return 1; }
  choose_process_tag
  open_log
  set -m
  start_step "$@" </dev/null 1>&"$to_log" 2>"$scratch/runtime" &
  child=$!
  exec {to_log}>&-
  sample_memory </dev/null >/dev/null 2>&1 &
  sampler=$!
  disown
  set +m
  await_step
  kill -KILL -- "-$sampler" 2>/dev/null
  { end_stragglers; close_log; } 2>/dev/null
  # Last, since bash can miss the end of a child that comes with a signal, and then waits while it has any other.
  wait "$child" 2>/dev/null
  status=$?
  has_begun <&"$runtime_errors" || began=1
  exec {runtime_errors}<&-
  return "$began"
}

start_step() {
  [[ ! ${lent_group-} ]] || exec <&1
  take_process_tag && close_other_descriptors && cd -- "$scratch" && "$@"
}

# Our locks, and whatever `setup` has left open.
close_other_descriptors() {
  local descriptor
  for descriptor in /proc/self/fd/*; do
    descriptor=${descriptor##*/}
    ((descriptor < 3)) || exec {descriptor}>&-
  done
}

has_begun() {
  local line
  while read -r line; do
    [[ $line != *"$BEGIN_MARKER" ]] || return 0
  done
  return 1
}

await_step() {
  local patience=50 command=$child
  [[ $interrupted ]] || wait "$child"
  if [[ $interrupted ]]; then
    # The scheduler's KILL follows soon, and the receipt has to be written before it.
    signal_step TERM "$child"
    # sg may be the step's parent, and does not wait for it.
    [[ ! -s $scratch/in-group.pid ]] || read -r command <"$scratch/in-group.pid"
    while ((patience--)) && { kill -0 "$child" || kill -0 "$command"; }; do sleep 0.1; done
  fi
} 2>/dev/null

end_stragglers() {
  local left_running tenths=10
  [[ ! $interrupted ]] || tenths=0
  [[ $process_tag ]] ||
    notes+=("$HOSTNAME limits file locks (ulimit -x), so processes that leave the step's process group are not ended.")
  end_step_processes "$child" "$tenths" ||
    problem="Some of its processes on $HOSTNAME cannot be killed, so its files may be unfinished: ${process_names[*]:0:20}."
  [[ ! $left_running || $interrupted ]] || notes+=("$left_running")
}

# Sets `to_log` to a pipe. Were it the file itself, a step's `>/dev/stderr` would open that anew and empty it.
# Unlike cat, tee goes on reading when the disk is full, so the step gets no SIGPIPE.
open_log() {
  local pipes pipes_PID own
  # shellcheck disable=SC2069 # only its complaints come back
  coproc pipes { trap '' TERM INT && exec tee -a -- "$try/log" 2>&1 >/dev/null; }
  copier=$pipes_PID own=${pipes[1]}
  exec {to_log}>&"$own" {from_copier}<&"${pipes[0]}" {own}>&-
}

# Waits until all output is in the log. Sets `log_complaint` if some is not.
close_log() {
  local deadline=$((SECONDS + LOG_SECONDS))
  until read -r -d '' -t "$LOG_SECONDS" -u "$from_copier" log_complaint || (($? <= 128)); do
    ((SECONDS >= deadline)) || continue
    log_complaint="it was still open $LOG_SECONDS s after the step's end"
    kill -KILL "$copier"
    break
  done
  exec {from_copier}<&-
  wait "$copier" 2>/dev/null
  [[ ! $log_complaint ]] || notes+=("The log may lack its end: ${log_complaint#tee: }")
}

# Keeps the most resident memory that the step was seen to have, in KiB.
sample_memory() {
  local pause=1 peak=0
  while sleep "$pause"; do
    has_begun <"$scratch/runtime" || continue
    measure_step_memory
    ((resident_kib)) || return
    ((resident_kib <= peak)) || { peak=$resident_kib && echo "$peak" >"$scratch/peak"; }
    ((pause > 8)) || pause=$((pause + 1))
  done
}
