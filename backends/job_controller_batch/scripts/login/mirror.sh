# shellcheck shell=bash
# The mirror of a workspace. docs/internals/staging.md explains the stamp, the epoch and the list of changes.

# survey_mirror WORKSPACE EPOCH: "intact" and the size of the list of changes, if nobody else has touched the mirror.
survey_mirror() {
  [[ -f $1/epoch && -f $1/stamp && -f $1/changes && -d $1/mirror && $(<"$1/epoch") == "$2" ]] || return 0
  touch -- "$1/used" "$1/surveyed"
  local changed=(-newer "$1/stamp")
  # Such a folder may hold files of another group than the project's. list_mirror mends that.
  [[ ! -g $1 ]] || changed+=(-o ! -perm -g=s)
  [[ ! $(find -P "$1/mirror" -type d \( "${changed[@]}" \) -print -quit) ]] || return 0
  stat -c 'intact %s' -- "$1/changes"
}

# list_mirror WORKSPACE EPOCH PATH HAS_LEFT: starts a new epoch, and prints the size of the list of changes and all
# that is there.
list_mirror() {
  mkdir -p -- "$1"/{jobs,seen,mirror}
  cd -- "$1" || return
  printf '%s\n' "$2" >epoch
  printf '%s\n' "$3" >path
  touch used surveyed changes
  # The traces of a purge go below. Steps then wait for this file instead, until tidy_left finds nothing lost.
  if [[ $4 ]]; then : >>lacking; else rm -f lacking; fi
  chmod 755 mirror
  give_group_of . mirror
  give_group_of . incoming
  # Back-dated, so that a change within the same tick of a coarse clock is still newer.
  [[ -f stamp ]] || touch -r used -d '-5 seconds' stamp
  find -P mirror -type d -newer stamp -exec touch -r stamp {} +
  stat --printf '%s\0' changes
  find -P mirror -mindepth 1 -printf '%y %m %s %P\0'
}

# change_mirror WORKSPACE EPOCH TRASH SIZE: carries out the SIZE bytes of orders on standard input, which
# mirror_plan.py writes, and prints the new size of the list of changes.
change_mirror() {
  local workspace=$1 trash=$3 order value folder found count=0
  local entering=() names=() settled=() touched=()
  local -A foreign=()
  cd -- "$workspace/mirror" || return
  local orders=../orders.$2
  # On a full disk, these may be the very orders that make room.
  echo 2>/dev/null >"$orders" || { rm -f "$orders" && orders=$(mktemp); }
  cat >"$orders"
  [[ $(stat -c %s "$orders") == "$4" ]]
  exec 5<"$orders"
  rm -f "$orders"
  # A request that a broken link delivers late must not undo what has happened since.
  [[ $(<../epoch) == "$2" ]] || { echo 'the mirror has been listed anew' >&2 && return 1; }

  while IFS= read -r -d '' -u 5 order; do
    value=${order#* }
    case ${order%% *} in
      enter) entering+=("$value") ;;
      entered)
        # A folder that somebody else has changed keeps its mtime, for the next survey to find.
        for folder in "${entering[@]}"; do
          [[ ! $folder -nt ../stamp ]] || foreign[$folder]=1
          [[ -w $folder ]] || chmod u+w "$folder"
        done
        ;;
      spare) spare_left "${value%% *}" "${value#* }" ;;
      left)
        mapfile -t -d '' -n 5 -u 5 names
        place_left "${names[@]}"
        names=()
        ;;
      delete)
        if [[ -d $value && ! -L $value ]]; then
          chmod u+rwx "$value"
          mkdir -p -- "$trash"
          mv -T "$value" "$trash/$2.$BASHPID.$RANDOM.$((++count))"
        else
          names+=("$value")
        fi
        ;;
      deleted) for_all rm -f ;;
      name) names+=("$value") ;;
      make) for_all mkdir -p ;;
      names)
        # "COUNT PREFIX"
        mapfile -t -d '' -n "${value%% *}" -u 5 names
        names=("${names[@]/#/"${value#* }"}")
        ;;
      move) move_into "$value" ;;
      whole)
        # "ENTRIES ORDERS FOLDER": if the source holds nothing else, one rename spares that many of the next orders.
        found=$(find -P "${names[0]}" -printf . 2>/dev/null) || found=''
        if ((${#found} == ${value%% *})) && value=${value#* } && mv -T "${names[0]}" "${value#* }" 2>/dev/null; then
          mapfile -t -d '' -n "${value%% *}" -u 5 names
        fi
        names=()
        ;;
      copy) for_all copy_into "$value" ;;
      mode) touched+=("${names[@]}") && for_all chmod "$value" ;;
      records) break ;;
    esac
  done

  for folder in "${touched[@]}"; do
    [[ ${foreign[$folder]-} ]] || settled+=("$folder")
  done
  names=("${settled[@]}")
  for_all touch -r ../stamp
  append_changes
}

# for_all COMMAND...: runs it on the caller's `names`, a safe number at a time, and empties that list.
for_all() {
  local start
  for ((start = 0; start < ${#names[@]}; start += 400)); do
    "$@" "${names[@]:start:400}"
  done
  names=()
}

# Cutting a long list up in bash takes longer than the renames.
move_into() {
  [[ -w ${names[0]%/*} ]] || chmod u+w "${names[0]%/*}"
  if ((${#names[@]} > 400)); then
    printf '%s\0' "${names[@]}" | xargs -0 mv -f -t "$1"
    names=()
  else
    for_all mv -f -t "$1"
  fi
}

# copy_into FOLDER FILE...: like mv, but the files also stay where they are. A hard link serves only where a copy
# does not fit, since a step would see that the file has another name.
copy_into() {
  local folder=$1 passing=../linking.$BASHPID file moved=()
  shift
  mkdir -p "$passing"
  cp -Pf --reflink=auto --preserve=mode,timestamps -t "$passing" "$@" 2>/dev/null || cp -Plf -t "$passing" "$@"
  for file in "$@"; do
    moved+=("$passing/${file##*/}")
  done
  mv -f -t "$folder" "${moved[@]}"
  rmdir "$passing"
}

# What is left of the orders goes to the list of changes.
append_changes() {
  local size
  size=$(stat -c %s ../changes)
  if ! cat <&5 >>../changes; then
    truncate -s "$size" ../changes
    return 1
  fi
  stat -c %s ../changes
}

# discard_incoming FOLDER: what is left there was cut short, or changed on its way.
discard_incoming() {
  remove_tree "$1" || :
}

# adopt_partials FILE...: an rsync whose link went silent still waits, with its part under a temporary name.
# Under the file's own name that part is the basis of the next try, and the old rsync cannot overwrite the new file.
adopt_partials() {
  local file part
  for file in "$@"; do
    for part in "${file%/*}/.${file##*/}".??????; do
      [[ ! -f $part || -L $part ]] || mv -fT -- "$part" "$file" || :
    done
  done
}

# date_links FOLDER: reads an mtime, a count and that many paths, again and again. Each ends in NUL.
date_links() {
  local mtime count names
  cd -- "$1" || return
  while read -r -d '' mtime && read -r -d '' count; do
    mapfile -t -d '' -n "$count" names
    for_all touch -c -h -m -d "@$mtime" --
  done
}
