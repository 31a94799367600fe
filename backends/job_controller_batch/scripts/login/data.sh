# shellcheck shell=bash
# Data that is on the cluster already.

# list_files PATTERN OWN_ROOT SECONDS DEEP MOST: records "TYPE SIZE MTIME PATH", then lines of complaints, and last
# the exit status. The glob itself can take long, so it runs under the time limit too.
list_files() {
  local complaints choice=(-maxdepth 0)
  (($4 == 0)) || choice=(-path "$2" -prune -o ! -type d)
  {
    complaints=$(
      set +e
      exec 4>&1
      # shellcheck disable=SC2016
      timeout -k 5 "$3" "$BASH" --norc -O globstar -O nullglob -c '
        IFS=
        if [[ -e $0 ]]; then matches=("$0"); else matches=($0); fi
        ((${#matches[@]})) || exit 0
        options=$(printf " %q" "$@" -printf "%y %s %T@ %p\\0")
        printf "%s\0" "${matches[@]}" | xargs -0 "$BASH" --norc -c "exec find -L \"\$@\"$options" find
      ' "$1" "${choice[@]}" 2>&4 | head -z -n "$5" >&3
      echo "${PIPESTATUS[0]}"
    )
  } 3>&1
  printf '%s' "$complaints"
}
