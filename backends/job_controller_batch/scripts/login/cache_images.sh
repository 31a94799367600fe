# shellcheck shell=bash
# Images. Looking a tag up and pulling are tasks: processes of their own, which a short break of the link spares.
# shellcheck disable=SC2154 # in_cache sets cache_group

cache_stamp() {
  stat -c '%s %.9Y %.9Z' "entries/$1/data"
}

cache_is_whole() {
  [[ -s entries/$1/stamp && $(cache_stamp "$1") == "$(<"entries/$1/stamp")" ]]
}

# cache_find_image NAME LIFETIME OUTDATED PIN [JOB FOLDER]...: NAME is a tag's or an entry's.
# Prints "ready", the entry and its WORKDIR as JSON; or "missing", the lock to take and the tag's record.
# A tag's record counts if it is young, or is not OUTDATED any more. A LIFETIME of "renew" makes it young.
cache_find_image() {
  local name=$1-$HOSTTYPE entry=$1-$HOSTTYPE record='' now age
  if [[ $name == tag-* ]]; then
    { read -r record <"tags/$name"; } 2>/dev/null || :
    entry=${record% *}
    [[ $entry =~ ^(image|built)-[[:alnum:]_-]+$ ]] || entry=
    if [[ $entry && $2 != renew && ($3 == unknown || $3 == "$record") ]]; then
      now=$(cache_now) age=$((${now%.*} - $(stat -c %Y "tags/$name")))
      ((${age#-} < $2)) || entry=
    fi
  fi
  if [[ $entry ]] && cache_refer "$entry" "${@:5}" && cache_is_whole "$entry"; then
    [[ $2 != renew ]] || touch "tags/$name"
    [[ ! $4 ]] || rm -f "entries/$entry/refs/$4"
    printf 'ready\0%s\0%s' "$entry" "$(<"entries/$entry/workdir")"
  else
    [[ $entry != image-* ]] || name=$entry
    printf 'missing\0%s\0%s' "$name" "$record"
  fi
}

# cache_refer ENTRY [JOB FOLDER]...
cache_refer() {
  local entry=entries/$1
  shift
  [[ -d $entry/refs && -e $entry/workdir ]] || return
  while (($#)); do
    echo "$2" >"$entry/refs/$1" || return
    shift 2
  done
  touch "$entry/used"
}

cache_forget_tag() {
  rm -f "tags/$1-$HOSTTYPE"
}

# cache_release JOB...
cache_release() {
  local -A ended
  local path paths=()
  for path; do ended[$path]=1; done
  for path in entries/{image,built}-*/refs/*; do
    [[ ! ${ended[${path##*/}]-} ]] || paths+=("$path")
  done
  ((${#paths[@]} == 0)) || printf '%s\0' "${paths[@]}" | xargs -0 rm -f
}

# cache_follow NAME HOLDER: tells the task that it is still wanted. Prints the lock's state and HOLDER's errors.
cache_follow() {
  local state
  cache_lock_state "$1"
  echo "$state"
  [[ ! $state ]] || echo "$BASHPID$RANDOM" >"locks/$1/${state% *}/wanted" || :
  [[ $state == "$2 "* || ! -e work/$2.failed ]] || { cat "work/$2.failed" && rm -f "work/$2.failed"; }
}

# cache_start_task USER PASSWORD HOLDER NAME ...: the rest is for cache_supervise.
cache_start_task() {
  [[ ! $1 ]] || export {APPTAINER,SINGULARITY}_DOCKER_USERNAME="$1" {APPTAINER,SINGULARITY}_DOCKER_PASSWORD="$2"
  local functions
  mapfile -t functions < <(compgen -A function cache_)
  export -f checksum remove_tree "${functions[@]}"
  # A new bash, since a subshell would keep the session's descriptors open.
  cache_group=$cache_group "$BASH" --norc -O nullglob -c 'cache_supervise "$@"' job-controller-pull "${@:3}" \
    </dev/null &>/dev/null 3>&- 4<&- &
}

# cache_supervise HOLDER NAME TICK LEASE TIMEOUT TASK ARGUMENT...: runs the task, and beats for it.
# The task is killed when its lock is lost, when nobody has asked for a LEASE, and at the TIMEOUT.
cache_supervise() {
  local holder=$1 name=$2 work=$PWD/work/$1 runtime scratch task watcher status
  runtime=$(type -P apptainer || type -P singularity)
  mkdir "$work"
  # Unpacking needs a local disk, so this is not in the cache.
  scratch=$(mktemp -d -p "${APPTAINER_TMPDIR:-${SINGULARITY_TMPDIR:-${TMPDIR:-/tmp}}}" pull-XXXXXX 2>"$work/errors")
  export {APPTAINER,SINGULARITY}_TMPDIR="$scratch" {APPTAINER,SINGULARITY}_CACHEDIR="$work"
  set -m
  (
    set -e
    [[ $runtime ]] || echo "neither apptainer nor singularity is on the PATH; put \`module load\` in \`setup\`" >&2
    [[ $runtime && $scratch ]]
    "${@:6}"
  ) 2>>"$work/errors" &
  task=$!
  (
    local beat=0 asked=$SECONDS seen='' wanted=''
    while sleep "$3" && kill -0 "$task" && cache_beat "$holder" $((++beat)) "$name"; do
      read -r wanted <"locks/$name/$holder/wanted"
      [[ $wanted == "$seen" ]] || seen=$wanted asked=$SECONDS
      ((SECONDS - asked <= $4)) || break
      ((SECONDS <= $5)) || { echo "it took longer than cache.pull_timeout, $5 s" >>"$work/errors" && break; }
    done
    ((SECONDS > $5)) || ! kill -0 "$task" || : >"$work/dropped"
    kill -KILL -- "-$task"
  ) &
  watcher=$!
  wait "$task"
  status=$?
  kill -KILL -- "-$watcher" "-$task"
  if ((status)) && [[ ! -e $work/dropped && -d locks/$name/$holder ]]; then
    { tail -c 3000 "$work/errors" && echo && echo "exit code $status"; } >"$work.failed"
  fi
  cache_unlock "$holder" "$name"
  remove_tree "$work"
  [[ ! $scratch ]] || remove_tree "$scratch"
}

# cache_check_tag SOURCE OUTDATED SECONDS
cache_check_tag() {
  local record='' said entry status=0
  { read -r record <"tags/$name"; } 2>/dev/null || :
  [[ $record == "$2" ]] || return 0
  # Apptainer has no command for this. Its debug output has the digest, and with no place to unpack in it stops
  # before the first layer.
  said=$(APPTAINER_TMPDIR=/dev/null SINGULARITY_TMPDIR=/dev/null timeout --foreground "$3" \
    "$runtime" --debug pull --disable-cache "$work/data" "docker://$1" 2>&1) || status=$?
  if [[ $said =~ source\ image\ digest\ for\ [^\ ]+\ is\ ([0-9a-f]{64}) ]]; then
    entry=image-${BASH_REMATCH[1]}-$HOSTTYPE
  elif ((status == 124)); then
    echo "the registry did not answer within $3 s" >&2
    return 1
  else
    cache_pull_tag "$1"
  fi
  echo "$entry $holder" >"locks/$name/$holder/record"
  mv -fT "locks/$name/$holder/record" "tags/$name"
}

# cache_pull_tag SOURCE: for a runtime that tells no digest. Sets `entry`, which is named after the image's bytes.
# The runtime's own cache is kept as an entry, so that an unchanged tag costs no download and gives the same bytes.
cache_pull_tag() {
  local layers=entries/layers-${name#tag-} status=0
  if mv -T "$layers/data" "$work/cache" 2>/dev/null; then
    (cd "$work/cache" && [[ -O . ]] && sha256sum --status -c sums) || remove_tree "$work/cache"
  fi
  "$runtime" pull "$work/data" "docker://$1" || status=$?
  if [[ -d $work/cache/oci-tmp && $(ls "$work/cache/oci-tmp") ]]; then
    (cd "$work/cache" && find ./*/ -type f -exec sha256sum {} + >sums)
    [[ ! $cache_group ]] || chmod -R g+rwX "$work/cache"
    { mkdir -p "$layers" && printf %s "$1" >"$layers/label" && mv -T "$work/cache" "$layers/data"; } || :
    touch "$layers/used" || :
  fi
  ((status == 0)) || return "$status"
  entry=built-$(checksum <"$work/data")-$HOSTTYPE
  [[ $(cache_lock "$holder" "$entry" '') == "$holder "* ]] || return 0
  cache_mend "$entry" || cache_add_image "$entry" "$1"
  cache_unlock "$holder" "$entry"
}

# cache_pull SOURCE LABEL: the source names a digest, so a tag that moves meanwhile changes nothing.
cache_pull() {
  cache_mend "$name" && return
  "$runtime" pull --disable-cache "$work/data" "docker://$1"
  cache_add_image "$name" "$2"
}

# cache_mend ENTRY: fails unless the entry's bytes are still the right ones.
cache_mend() {
  [[ -s entries/$1/sum && -e entries/$1/workdir ]] || return
  cache_is_whole "$1" || cache_has_sum "entries/$1/data" "$(<"entries/$1/sum")" || return
  cache_seal "$1"
}

# cache_add_image ENTRY LABEL
cache_add_image() {
  local own=locks/$1/$holder objects number kind text
  objects=$("$runtime" sif list "$work/data")
  : >"$own/workdir"
  while read -r number kind; do
    [[ $kind == *JSON* ]] || continue
    text=$("$runtime" sif dump "$number" "$work/data")
    [[ $text == '{"data"'* || ! $text =~ \"WorkingDir\":(\"([^\"\\]|\\.)*\") ]] ||
      printf %s "${BASH_REMATCH[1]}" >"$own/workdir"
  done <<<"$objects"
  checksum <"$work/data" >"$own/sum"
  printf %s "$2" >"$own/label"
  chmod 440 "$work/data"
  mv -T "$work/data" "$own/data"
  cache_publish "$holder" "$1" label workdir sum data
  cache_seal "$1"
}

# cache_seal ENTRY: the stamp makes the entry usable. The pin keeps it until the jobs have their references.
cache_seal() {
  mkdir -p "entries/$1/refs" && : >"entries/$1/refs/$holder" &&
    cache_stamp "$1" >"locks/$1/$holder/stamp" && cache_publish "$holder" "$1" stamp
}
