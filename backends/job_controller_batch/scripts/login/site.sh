# shellcheck shell=bash
# The cluster as a whole: what it has, and our folder on it.

# describe_site COUNT NAME...: the paths of the first COUNT names, which are programs, and the values of the rest.
describe_site() {
  local name
  for name in "${@:2:$1}"; do
    printf '%s\0' "$(type -P "$name" || :)"
  done
  for name in "${@:$1+2}"; do
    printf '%s\0' "${!name-}"
  done
}

# prepare_root ROOT VERSION FOLDER...: prints the version of the layout that is there, and whether the folders hand
# their group down.
prepare_root() {
  local root=$1 version=$2
  shift 2
  umask 022
  mkdir -p -- "$root"
  if [[ ! -s $root/layout ]]; then
    printf '%s\n' "$version" >"$root/layout.$HOSTNAME.$BASHPID"
    mv -f -- "$root/layout.$HOSTNAME.$BASHPID" "$root/layout"
  fi
  umask 077
  [[ $(<"$root/layout") != "$version" ]] || mkdir -p -- "$@"
  cat -- "$root/layout"
  [[ ! -g $1 ]] || printf '\0setgid'
}
