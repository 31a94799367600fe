# shellcheck shell=bash
# On a node that does not see remote_root. It comes after the wrapper's functions, and replaces those that use the mirror.
# shellcheck disable=SC2034,SC2154,SC2329 # the wrapper shares these variables, and calls these functions

# The most that a stopped job sends through its output. An eviction looks the same, and waits for that.
MOST_STREAMED=$((256 << 20))
NOT_CARRIED='*/not-among-the-inputs/*'
landing=$1
# The step is to find the image's own programs.
_exports=${_exports//"$landing/tools/bin:"/}

await_inputs() {
  local image=("$landing"/image-*)
  trap send_results EXIT
  : >>"$try/log"
  (trap '' TERM INT && tail -c +1 -f -s 0.2 --pid=$$ -- "$try/log" 2>/dev/null &)
  # A step with no container has this path in its command, if the usual one cannot be had.
  [[ ${shared[container]} != none ]] || ln -sfT -- "$job" "${shared[job_links]}$job_id"
  case ${image[0]-} in
    *.sif) spec[image]=${image[0]} ;;
    *.tar)
      spec[image]=$landing/node/image
      unpack_carried "${image[0]}" "${spec[image]}" 2>"$scratch/runtime" ||
        problem="The image cannot be unpacked on $HOSTNAME: $(last_complaint)"
      rm -f -- "${image[0]}"
      ;;
  esac
  return 0
}

# unpack_carried FILE FOLDER
unpack_carried() {
  remove_tree "$2" && mkdir -- "$2" &&
    env -u TAR_OPTIONS tar -xpf "$1" -C "$2" --force-local --no-same-owner --delay-directory-restore --warning=no-timestamp
}

make_copy() {
  unpack_carried "$landing"/view-*.tar "$try/out" && list_tree "$try/out" . >"$try/before"
}

keep_copy() {
  :
}

# A link that stands for a file must not take that file's place in the workspace, or any other.
explain_refusals() {
  local moved absent
  rm -f -- "$landing"/view-*.tar
  (cd -- "$try/out" && find -P . -type l -lname "$NOT_CARRIED" -printf '%y %m %s %T@ %C@ %i %p\0') | sort -z >"$scratch/absent"
  mapfile -t -d '' -n 1 moved < <(comm -z -23 "$scratch/absent" "$try/before")
  mapfile -t -d '' -n 5 absent < <(cut -z -d / -f 2- "$scratch/absent")
  if ((${#moved[@]})); then
    problem="The step moved, copied or changed a file that is not among its inputs, so nothing is published: ${moved[0]#* ./}."
    problem+=' Add that file to its inputs.'
    scope=''
  elif ((exit_code && ${#absent[@]})); then
    notes+=("Files that are not among the step's inputs were links to nowhere, such as: ${absent[*]}. Add those that it uses.")
  fi
}

send_results() {
  local status=$?
  trap '' TERM INT
  [[ ! -L ${shared[job_links]}$job_id ]] || rm -f -- "${shared[job_links]}$job_id"
  cd -- "$job" || exit 74
  if ! list_results | pack_results; then
    echo "job-controller: the results cannot be packed on $HOSTNAME. If its disk is full, ask for more." >&2
    rm -f -- "$landing"/signals/*
    printf '%s\0' "${try##*/}/log" | pack_results || : >"$landing/results.tar"
    exit 74
  fi
  if [[ $interrupted ]] && (($(stat -c %s -- "$landing/results.tar") > MOST_STREAMED)); then
    echo "job-controller: the stopped step's files are not carried back, being over $((MOST_STREAMED >> 20)) MiB." >&2
  elif [[ $interrupted ]]; then
    { printf '\n%s\n' "${shared[results_marker]}" && cat -- "$landing/results.tar"; } >&2
  fi
  exit "$status"
}

list_results() {
  local name=${try##*/} entries
  [[ ! -f $name/receipt ]] || printf '%s\0' "$name/receipt"
  printf '%s\0' "$name/log"
  [[ -f $name/receipt ]] || return 0
  grep -az '^entry [dfl] ' -- "$name/receipt" | cut -z -d ' ' -f 8- | sort -z >"$name/entries"
  mapfile -t -d '' entries <"$name/entries"
  ((${#entries[@]} == 0)) || printf '%s\0' "${entries[@]/#./$name/out}"
}

pack_results() {
  env -u TAR_OPTIONS tar -cSf "$landing/results.tar" --format=posix --numeric-owner --force-local --no-recursion --null \
    --files-from=-
}

main "$@"
