# shellcheck shell=bash
# On the compute node: the step's private view of the workspace, and what it wrote there.
# Whatever the mode, what the step wrote ends up in TRY/out, at its path within the workspace.
# shellcheck disable=SC2154 # wrapper.sh sets spec, scratch, try and workspace_folder

# prepare_view MODE: adds the view to `binds`. `scope` is the part of TRY/out that the step writes directly.
prepare_view() {
  local mirror=$workspace_folder/mirror workdir=${spec[workdir]}
  if [[ $1 == copy ]]; then
    make_copy || return
    scope=.
    record_bases copy || return
    add_bind "$try/out" "${spec[workspace]}" rw
    bind_lent_files
    return
  fi
  if [[ $workdir && ! $scope ]]; then
    seed "./$workdir" || return
    scope=./$workdir
  fi
  record_bases "$1" || return
  case $1 in
    overlay) add_bind "$scratch/view" "${spec[workspace]}" rw ;;
    readonly) add_bind "$mirror" "${spec[workspace]}" ro ;;
  esac
  [[ ! $workdir ]] || add_bind "$try/out/$workdir" "${spec[workspace]}/$workdir" rw
}

# seed PATH: copies that part of the mirror. Never hard links: an edit would reach every other step.
seed() {
  local attempt target=$try/out/$1
  for attempt in 1 2 3 4 5; do
    # cp fails if a file is replaced under it, and the second time it is likely to get through.
    [[ ! -e $try/out ]] || remove_tree "$try/out"
    mkdir -p -- "${target%/*}" || return
    cp -RPT --preserve=mode,timestamps --reflink=auto -- "$workspace_folder/mirror/$1" "$target" \
      2>"$scratch/copying" && break
    ((attempt < 5)) && [[ ! $interrupted ]] || { head -n 3 -- "$scratch/copying" >&2 && return 1; }
  done
  list_tree "$try/out" "$1" >"$try/before" && printf '%s\n' "$1" >"$try/scope"
}

# add_bind FROM TO ACCESS: to `binds` for the runtime, or to `mounts` for a step with no container.
add_bind() {
  if [[ ${spec[mounts_view]-} ]]; then
    mounts+=("$1" "$place${2#"${spec[workspace]}"}" "$3")
  elif [[ $1$2 != *[,:\"\\]* ]]; then
    binds+=(--bind "$1:$2:$3")
  else
    # --bind splits at commas and colons. --mount reads CSV, but older runtimes lack it.
    local options="type=bind,\"src=${1//\"/\"\"}\",\"dst=${2//\"/\"\"}\""
    [[ $3 == rw ]] || options+=,ro
    binds+=(--mount "$options")
  fi
}

# Prints a receipt's records for the overlay's upper folder, and copies its files to TRY/out.
describe_upper() {
  # It may be a link: see leave_full_scratch.
  local upper=$scratch/upper/. inside
  inside=("$upper"/*)
  ((${#inside[@]})) || return 0
  list_tree "$upper" . >"$scratch/written" || return
  local records record folders=() path deletions=0 copier status=0
  mapfile -t -d '' records <"$scratch/written"
  for record in "${records[@]}"; do
    path=./${record#* ./}
    case $record in
      # How an overlay writes down a deletion.
      c*) printf 'deleted %s\0' "$path" && deletions=$((deletions + 1)) ;;
      d*' ./'*) [[ ! -d $workspace_folder/mirror/$path ]] || folders+=("$path") ;;
      d*) ;;
      *) break ;;
    esac
  done
  ((${#folders[@]} == 0)) || describe_replaced_folders || return
  if ((deletions)) || [[ ${records[-1]} != [dfl]* ]]; then
    records=("${records[@]:deletions}")
    find -P "$upper" -type d ! -perm -u=w -exec chmod u+w {} + || return
    find -P "$upper" ! -type d ! -type f ! -type l -delete || return
  fi
  copy_upper &
  copier=$!
  describe_writes "$upper" || status=$?
  wait "$copier" && return "$status"
}

copy_upper() {
  local options=(-P --remove-destination '--preserve=mode,timestamps')
  # Hard links spare the copy if both folders are on one mount. For a few small files, finding out costs more.
  if ((${#records[@]} > 20)) || [[ ${records[*]} =~ f\ [0-7]+\ [0-9]{7} ]]; then
    ! ln -- "$upper/../runtime" "$try/written" 2>/dev/null || exec cp -RT --link "${options[@]}" -- "$upper" "$try/out"
  fi
  ((${#records[@]} > 1000)) || exec cp -RT "${options[@]}" -- "$upper" "$try/out"
  # Making a small file is mostly waiting for the file system. The receipt has the folders' real modes.
  cd -- "$upper" && mkdir -p -- "$try/out" || return
  find -P . -type d -exec chmod u+w {} + -print0 | (cd -- "$try/out" && exec xargs -0 mkdir -p) || return
  find -P . ! -type d -print0 | xargs -r -0 -P 4 -n 1000 cp --parents "${options[@]}" -t "$try/out"
}

# A folder that was removed and made again hides all that the mirror has in it. Only an extended attribute says so,
# and no tool to read one is sure to be there. So ask the kernel: which markers show through the upper folder?
describe_replaced_folders() (
  mkdir -- "$scratch/markers" && cd -- "$scratch/markers" || exit
  printf '%s\0' "${folders[@]}" >../folders && xargs -0 mkdir -p <../folders && cd .. || exit
  for path in "${folders[@]}"; do
    : >"markers/$path/.job-controller-marker" || exit
  done
  # shellcheck disable=SC2016
  unshare -Urm "$BASH" -c '
    mount -t overlay overlay -o userxattr,lowerdir=upper:markers view || exit
    while IFS= read -r -d "" path; do
      [[ -e view/$path/.job-controller-marker ]] || printf "deleted %s\0" "$path"
    done <folders
  '
)
