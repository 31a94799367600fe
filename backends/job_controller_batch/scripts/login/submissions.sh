# shellcheck shell=bash
# The scheduler's commands, and the fate of a submission.

# run_scheduler SECONDS COMMAND...: prints the exit status, the output and the errors, each ending in NUL.
run_scheduler() {
  local seconds=$1 status=0 output
  shift
  forget_harmful_scheduler_variables
  output=$({ errors=$(timeout -k 5 "$seconds" "$@" 2>&1 >&3 3>&-) || status=$?; } 3>&1 &&
    printf '\1%s\1%s' "$status" "${errors//$'\1'/}")
  local errors=${output##*$'\1'}
  output=${output%$'\1'*}
  printf '%s\0' "${output##*$'\1'}" "${output%$'\1'*}" "$errors"
}

# A submission's `fate` is a link, made once by whoever comes first: to "." if its jobs may run, to nowhere if not.
# So a submission that the controller has given up on can never start a job, however late the scheduler gets to it.

# submit SUBMISSION SECONDS COMMAND...: runs it at most once for this submission.
submit() {
  local submission=$1 pid=$BASHPID status
  shift
  cd -- "$submission" || return
  touch ../../used
  (set -C && printf '%s %s\n' "$HOSTNAME" "$pid" >attempt)
  [[ ! -L fate ]]
  run_scheduler "$@" >answering || :
  IFS= read -r -d '' status <answering
  [[ $status != 0 ]] || ln -sT . fate 2>/dev/null || :
  mv answering answer
  cat answer
}

# recall_submission SUBMISSION SECONDS: "answered" and what the command said, "untried", "busy" while it may
# still run, or "silent".
recall_submission() {
  local host='' pid=''
  if [[ -f $1/answer ]]; then
    printf 'answered\0'
    cat -- "$1/answer"
    return
  fi
  [[ ! -f $1/attempt ]] || read -r host pid <"$1/attempt" || :
  if [[ ! -f $1/attempt ]]; then
    printf 'untried\0'
  elif [[ $host && ! $(find "$1/attempt" ! -newermt "-$2 seconds") ]] &&
    { [[ $host != "$HOSTNAME" ]] || kill -0 "$pid" 2>/dev/null; }; then
    printf 'busy\0'
  else
    printf 'silent\0'
  fi
}

# void_submission SUBMISSION TRASH: prints "void", or "accepted" if that comes too late.
void_submission() {
  mkdir -p -- "$1"
  ln -sT void "$1/fate" 2>/dev/null || [[ -L $1/fate ]] || ln -sT void "$1/fate"
  [[ ! -d $1/fate ]] || { echo accepted && return; }
  mv --backup=numbered -t "$2" -- "$1" || :
  echo void
}

# withdraw SIGNALS CANCEL (JOB FIRST_TRY)...: claims each job as a wrapper would, and prints those where it came first.
# With CANCEL set, a step that has started in an allocation is told to stop, and one that has not is at its end.
withdraw() {
  local signals=$1 cancel=$2 owner
  shift 2
  while (($#)); do
    owner=withdrawn
    if [[ -d $1 ]]; then
      [[ ! $cancel ]] || : >"$1/cancelled" || :
      set -C
      { echo withdrawn >"$1/claim-$2"; } 2>/dev/null || read -r owner <"$1/claim-$2" || owner=''
      set +C
    fi
    if [[ $owner == withdrawn ]]; then
      echo "${1##*/}"
      [[ ! $cancel ]] || : >"$signals/${1##*/}.$2.withdrawn" || :
    fi
    shift 2
  done
}

last_lines() {
  local file
  for file in "$@"; do
    tail -n 1 -- "$file" 2>/dev/null || :
    printf '\0'
  done
}
