# shellcheck shell=bash
# Keeps what login scripts and `setup` leave behind away from our commands, on the login and compute nodes.
#
# A bash runs `setup` in the account's own environment. It then sets aside all that would change what a command
# does, and replaces itself with the agent, which has none of its functions, options, traps or read-only variables.
# What was set aside travels on as shell text in one variable, for the next `setup` and for steps with no container.

# Also calms the shell after `setup`, for the few lines that still run in it.
reset_shell_options() {
  set +aefuvxC +o posix
  shopt -u failglob nocasematch
  trap - DEBUG ERR RETURN HUP INT QUIT PIPE TERM
  IFS=$' \t\n'
}

# `setup` has a function to itself, so that its `return` or `set --` ends there.
run_setup() {
  eval "$1"
}

# export_named TEXT: remote_root and node_scratch may name a variable that `setup` sets and does not export.
export_named() {
  while [[ $1 =~ \$\{?([A-Za-z_][A-Za-z0-9_]*)(.*) ]]; do
    export "${BASH_REMATCH[1]}"
    set -- "${BASH_REMATCH[2]}"
  done
}

# forget NAME: a read-only variable cannot be unset, but it need not be passed on.
forget() {
  export -n "${1?}"
  unset -v "$1" 2>/dev/null
}

# Before `setup`: of a login script's variables for the container runtime, only those stay that a site needs.
forget_login_runtime_variables() {
  local name
  for name in "${!APPTAINER@}" "${!SINGULARITY@}"; do
    case ${name#*_} in
      CACHEDIR | TMPDIR | CONFIGDIR | CONFIG_FILE | AUTH_FILE | AUTHFILE | DOCKER_* | DOWNLOAD_* | NOHTTPS | NO_HTTPS) ;;
      ENCRYPTION_* | USERNS | UNSHARE_USERNS | *_PROXY | *_proxy) ;;
      *) forget "$name" ;;
    esac
  done
}

# After `setup`, which may set the others. With the first, the runtime deletes an image that it has unpacked.
# The rest would let steps write in an image or a container that they share, or unpack the image for each step.
forget_harmful_runtime_variables() {
  export -n {APPTAINER,SINGULARITY}_{DISABLE_CACHE,WRITABLE,SHARENS,UNSQUASH}
}

# The last act of that bash. It uses builtins only, since any other name may be a function by now.
set_environment_aside() {
  JOB_CONTROLLER_SET_ASIDE=$(describe_functions && describe_variables)
  export JOB_CONTROLLER_SET_ASIDE
  # shellcheck disable=SC2046 # a function's name is one word
  export -nf -- $(compgen -A function)
  export -n "${DISTURBING_VARIABLES[@]}" "${SHELL_SETTINGS[@]}"
  export LC_ALL=C PATH
  keep_absolute_path_entries
}

# These change what ordinary programs do, or where a new bash goes. A step with no container gets them back.
DISTURBING_VARIABLES=(
  BASH_ENV ENV CDPATH LC_ALL GREP_OPTIONS QUOTING_STYLE TIME_STYLE VERSION_CONTROL SIMPLE_BACKUP_SUFFIX
  BLOCKSIZE BLOCK_SIZE DF_BLOCK_SIZE DU_BLOCK_SIZE LS_BLOCK_SIZE
)
# These change the language that a script is written in. Nothing gets them back.
SHELL_SETTINGS=(SHELLOPTS BASHOPTS BASH_COMPAT BASH_XTRACEFD POSIXLY_CORRECT GLOBIGNORE EXECIGNORE FUNCNEST TMOUT IFS)

describe_functions() {
  local text
  text=$(declare -fx)
  # Linux starts no program that has a variable of over 128 KiB.
  ((${#text} < 100000)) || text=$(declare -fp module ml _module_raw 2>/dev/null)
  printf '%s\n' "$text"
}

describe_variables() {
  local name
  echo 'unset LC_ALL'
  for name in "${DISTURBING_VARIABLES[@]}"; do
    [[ ! ${!name+set} ]] || printf 'export %s=%q\n' "$name" "${!name}"
  done
  [[ ! :$PATH =~ :([^/]|$) ]] || printf 'export PATH=%q\n' "$PATH"
}

# Our commands run in the mirror, where "." would find a workspace's own `find` or `rm`.
keep_absolute_path_entries() {
  local rest=$PATH: kept=''
  while [[ $rest ]]; do
    [[ $rest != /* ]] || kept+=:${rest%%:*}
    rest=${rest#*:}
  done
  PATH=${kept#:}
}

take_environment_back() {
  # A function may have been written with these patterns.
  shopt -s extglob
  eval "${JOB_CONTROLLER_SET_ASIDE-}"
  shopt -u extglob
  unset JOB_CONTROLLER_SET_ASIDE
}
