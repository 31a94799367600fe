# shellcheck shell=bash
# Finds and ends all the processes of one step, with no privilege, namespace or cgroup. It runs in bash 3.2.
#
# A step's processes carry a tag: a huge number as their limit on file locks, which Linux has not enforced since 2.4.
# Children inherit it through setsid, double forks and `env -i`, and /proc shows it.
# Where no tag can be set, as on macOS, only the step's process group is reached.
# shellcheck disable=SC2034 # for the callers

KILL_SECONDS=60

# Sets `process_tag` to a number that no other step has, or to nothing. A limit can only be lowered.
choose_process_tag() {
  local limits='' ceiling=$((1 << 62)) pattern='Max file locks +[0-9a-z]+ +(unlimited|[0-9]{17,19}) '
  process_tag=''
  read -r -d '' limits 2>/dev/null </proc/self/limits
  [[ $limits =~ $pattern ]] || return 0
  [[ ${BASH_REMATCH[1]} == unlimited ]] || ceiling=${BASH_REMATCH[1]}
  process_tag=$((ceiling - (${BASHPID:-$$} << 30 | RANDOM << 15 | RANDOM)))
}

# For the subshell that becomes the step.
take_process_tag() {
  [[ ! $process_tag ]] || ulimit -x "$process_tag"
}

# Sets `process_names` and `process_groups` for the tagged processes that still run. The index is the process id.
# A process that ends during the search may have left a child that was not listed, so then /proc is listed again.
find_step_processes() {
  local folder id looked=() again=$process_tag rounds=20
  process_names=() process_groups=()
  while [[ $again ]] && ((rounds--)); do
    again=''
    for folder in /proc/[0-9]*; do
      id=${folder#/proc/}
      [[ ! ${looked[id]-} ]] || continue
      looked[id]=yes
      if [[ -O $folder || $EUID == 0 ]]; then look_at_process "$id"; else [[ -e $folder ]]; fi || again=yes
    done
  done
} 2>/dev/null

# look_at_process ID: fails if it has ended, and was or may have been the step's.
look_at_process() {
  local text='' pattern='\((.*)\) (.) [0-9]+ ([0-9]+) ' threads
  read -r -d '' text <"/proc/$1/limits"
  [[ $text ]] || return
  [[ $text == *" $process_tag "* ]] || return 0
  read -r -d '' text <"/proc/$1/stat"
  [[ $text =~ $pattern ]] || return
  # A process whose first thread has ended is shown as a zombie too.
  threads=("/proc/$1"/task/*)
  [[ ${BASH_REMATCH[2]} != [ZX] || ${#threads[@]} -gt 1 ]] || return
  process_names[$1]=${BASH_REMATCH[1]} process_groups[$1]=${BASH_REMATCH[3]}
}

# signal_step SIGNAL GROUP: each process gets it once. GROUP is the step's own process group.
signal_step() {
  local id
  kill "-$1" -- "-$2"
  find_step_processes
  for id in "${!process_groups[@]}"; do
    [[ $1 != KILL && ${process_groups[id]} == "$2" ]] || kill "-$1" "$id"
  done
} 2>/dev/null

# end_step_processes GROUP TENTHS: gives them that many tenths of a second, in which a `>(gzip >out)` can finish,
# and kills the rest. Sets `left_running` to a note on those. Fails if some are still there after KILL_SECONDS.
end_step_processes() {
  local tenths=$2 deadline=$((SECONDS + KILL_SECONDS))
  left_running=''
  while find_step_processes; ((${#process_names[@]} && tenths--)); do sleep 0.1; done
  kill -KILL -- "-$1" 2>/dev/null
  ((${#process_names[@]})) || return 0
  left_running="The command left processes running, and they were killed: ${process_names[*]:0:20}."
  left_running+=" If their work is needed, end the command with \`wait\`."
  while signal_step KILL "$1"; ((${#process_names[@]})); do
    ((SECONDS < deadline)) || return
    sleep 0.05
  done
}

# Sets `resident_kib` to the memory of the step's processes.
measure_step_memory() {
  local id name amount
  resident_kib=0
  find_step_processes
  for id in "${!process_names[@]}"; do
    while read -r name amount _; do
      [[ $name != VmRSS: ]] || { resident_kib=$((resident_kib + amount)) && break; }
    done <"/proc/$id/status"
  done
} 2>/dev/null
