# shellcheck shell=bash
# Starts the agent under the system's Python, whatever modules or conda environments the account has loaded.

SYSTEM_PYTHONS=(/usr/bin/python3 /usr/libexec/platform-python /usr/local/bin/python3 /usr/bin/python3.{20..6})

# find_python: sets `_python`, or prints the cure and fails. SLES 12's python3 is 3.4.
find_python() {
  for _python in "${SYSTEM_PYTHONS[@]}"; do
    [[ -x $_python && ! $_python -ef $_python.4 && ! $_python -ef $_python.5 ]] && return 0
  done
  _python=$(type -P python3) && "$_python" -I -S -c 'f""' 2>/dev/null && return 0
  echo "$HOSTNAME has no Python 3.6 or later. Have its python3 package installed, or load one in \`setup\`."
  return 1
}

# exec_agent ARGUMENT...: the agent gives the loader's variables back to the programs that it starts.
exec_agent() {
  local _name
  # One that `setup` has loaded may need its own libraries.
  [[ " ${SYSTEM_PYTHONS[*]} " != *" $_python "* ]] || for _name in LD_LIBRARY_PATH LD_PRELOAD LD_AUDIT; do
    [[ ! ${!_name+set} ]] || export "JOB_CONTROLLER_KEPT_$_name=${!_name}"
    export -n "${_name?}"
  done
  exec "$_python" -I -S "$@"
}
