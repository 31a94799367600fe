# shellcheck shell=bash
# On the compute node: unpacks an image file that the runtime cannot mount, once for all of the account's steps there.
# Each image is an entry of a store on node_scratch. A step holds a shared lock on the entry that it uses.
# shellcheck disable=SC2154 # wrapper.sh sets spec and scratch

MOST_UNPACKED=4
# A node's own cleaner may remove single files that are some days old, so an entry serves for three days at most.
UNPACKED_LIFETIME=259200

# with_image FUNCTION MODE: calls the function, which starts `container` on `image`, until one form of the image does.
with_image() {
  local unpacked=''
  if hold_unpacked_image; then
    use_image "$unpacked" "${file_systems[1]}" && "$@" && return
  fi
  use_image "${spec[image]}" "${file_systems[2]}" && "$@" && return
  [[ $unpacked ]] || { cannot_be_mounted "$2" && unpack_image; } || return
  use_image "$unpacked" "${file_systems[1]}" && "$@"
}

# cannot_be_mounted MODE: is it the image file that fails, and not a bind or the overlay? Keeps the step's complaint.
cannot_be_mounted() {
  local complaint status=1
  [[ -f ${spec[image]} && ! $interrupted ]] || return
  complaint=$(<"$scratch/runtime")
  if ! image_starts "$1" && probe "$1" true; then status=0; fi
  printf '%s\n' "$complaint" >"$scratch/runtime"
  return "$status"
}

# Sets `store`. The node's name is in it, since locks may not reach across a disk that nodes share.
name_store() {
  local base
  find_scratch_base
  store=$base/job-controller-images.$UID.$HOSTNAME
}

is_own_folder() {
  [[ -d $1 && -O $1 && ! -L $1 ]]
}

# Sets `entry`. A file that was changed or replaced gets another.
name_entry() {
  local now
  printf -v now '%(%s)T' -1
  entry=$store/image-$((now / UNPACKED_LIFETIME))-$(stat -L -c '%d-%i-%s-%.9Y-%.9Z' -- "${spec[image]}")
}

# Sets `unpacked`, if the store has the image.
hold_unpacked_image() {
  local store entry
  name_store
  [[ -f ${spec[image]} ]] && is_own_folder "$store" && name_entry && hold_entry
}

# The lock lasts as long as this shell.
hold_entry() {
  local lock
  { exec {lock}<"$entry"; } 2>/dev/null || return
  # It may have been evicted before the lock was granted.
  flock --shared "$lock" && [[ $entry -ef /dev/fd/$lock && -d $entry/root ]] || return
  touch -c -- "$entry"
  unpacked=$entry/root
}

# Sets `unpacked`.
unpack_image() {
  local store entry turn status=0
  name_store
  mkdir -- "$store" 2>/dev/null
  if is_own_folder "$store" && { exec {turn}>>"$store/turn" && flock "$turn"; } 2>/dev/null; then
    name_entry && { hold_entry || { add_entry && hold_entry; }; } || status=1
    exec {turn}>&-
    return "$status"
  fi
  [[ ! $interrupted ]] || return
  # With no store or no locks, the step has a copy of its own.
  [[ -d $scratch/unpacked ]] || { unpack_into "$scratch/draft" && mv -T -- "$scratch/draft" "$scratch/unpacked"; } || return
  unpacked=$scratch/unpacked/root
}

# Only for the holder of the store's turn. The second try has all the room that can be had.
add_entry() {
  local kept
  for kept in $((MOST_UNPACKED - 1)) 0; do
    evict_entries "$kept"
    unpack_into "$store/draft" && remove_tree "$entry" && mv -T -- "$store/draft" "$entry" && return
    remove_tree "$store/draft"
    [[ ! $interrupted && $(<"$scratch/runtime") =~ [Nn]o\ space|[Qq]uota ]] || return
  done
  return 1
}

# evict_entries KEPT: keeps that many of the most recently used, and those that are in use.
evict_entries() {
  local name kept=$1 period=${entry##*/image-}
  period=${period%%-*}
  remove_tree "$store/evicted"
  while read -r _ name; do
    if [[ $name == image-$period-* ]] && ((kept-- > 0)); then continue; fi
    flock --nonblock "$store/$name" mv -T -- "$store/$name" "$store/evicted" && remove_tree "$store/evicted"
  done < <(find "$store" -maxdepth 1 -name 'image-*' -printf '%T@ %f\n' | sort -rn)
}

# unpack_into FOLDER
# Singularity would first ask its makers' key server about the file, and a node may wait long for that answer.
# With a proxy that cannot exist, it goes on at once.
unpack_into() {
  remove_tree "$1" && mkdir -p -- "$1/temporary" || return
  (
    umask 022
    export {APPTAINER,SINGULARITY}_TMPDIR="$1/temporary" {https_proxy,HTTPS_PROXY}=http://127.0.0.1:0
    unset no_proxy NO_PROXY
    exec "$runtime" --quiet build --sandbox "$1/root" "${spec[image]}"
  ) </dev/null >/dev/null 2>"$scratch/runtime" && remove_tree "$1/temporary"
}
