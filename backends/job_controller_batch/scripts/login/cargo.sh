# shellcheck shell=bash
# What the scheduler carries to nodes that do not see remote_root, and what it brings back.
# Each pack_ function prints the size of what it has made.

# Only this format keeps the fractions of a second in an mtime.
TAR=(env -u TAR_OPTIONS tar --format=posix --pax-option='delete=atime,delete=ctime' --numeric-owner --force-local)
LISTED=(--no-recursion --null --verbatim-files-from --files-from=-)
# What the wrapper runs. An image may have other versions of them, or none.
TOOLS=(
  bash cat chgrp chmod comm cp cut env find grep head ln mkdir mount mv rm sha256sum sleep sort stat tail tar tee tr
  true unshare xargs
)

# shares FILE: links to the file of that name in another submission, if there is one.
shares() {
  local other
  for other in "${1%/*/*}"/*/"${1##*/}"; do
    [[ -e $1 ]] || ln -T -- "$other" "$1" 2>/dev/null || :
  done
  [[ -e $1 ]]
}

# pack_view FILE MIRROR PATTERN...: all of the mirror, or of its files only those at or under a pattern.
pack_view() {
  local file=$1
  cd -- "$2" || return
  shift 2
  if ! shares "$file"; then
    if (($#)); then pack_some "$file.part" "$@"; else "${TAR[@]}" -cSf "$file.part" .; fi
    mv -T -- "$file.part" "$file"
  fi
  stat -c %s -- "$file"
}

# Each other file becomes a link to nowhere, so that the step can neither read it nor write over it unseen.
pack_some() {
  local file=$1 work=$1.work pattern chosen=(-false)
  for pattern in "${@:2}"; do chosen+=(-o -path "./$pattern" -o -path "./$pattern/*"); done
  mkdir -- "$work"
  find -P . \( -type d -o -type l -o "${chosen[@]}" \) -print0 -o -fprint0 "$work/others" |
    "${TAR[@]}" -cSf "$file" "${LISTED[@]}"
  ln -sT -- "$PWD" "$work/not-among-the-inputs"
  cp -RsT -- "$work/not-among-the-inputs/." "$work/links"
  "${TAR[@]}" -rf "$file" -C "$work/links" "${LISTED[@]}" <"$work/others"
  remove_tree "$work"
}

# pack_image STEM PATH: first prints the ending that it has given the stem. Nothing, if the node is to have the image.
pack_image() {
  local image=$2 version
  [[ $image != \~/* ]] || image=$HOME/${image:2}
  if [[ $image == /cvmfs/* || ! -e $image ]]; then
    return
  elif [[ -f $image ]]; then
    ln -sfT -- "$image" "$1.sif"
    stat -L -c '.sif %s' -- "$1.sif"
    return
  fi
  version=$(find -P "$image/" -printf '%C@ %P\0' | checksum)
  local file=$1-${version:0:16}.tar
  shares "$file" || { "${TAR[@]}" -cSf "$file.part" -C "$image" . && mv -T -- "$file.part" "$file"; }
  stat -c "${file#"$1"} %s" -- "$file"
}

# pack_tools FOLDER: this machine's own programs, with their loader and libraries, so that they run in any image.
pack_tools() {
  local name program word libraries=()
  mkdir -p -- "$1"/{bin,real,lib}
  cd -- "$1" || return
  for name in "${TOOLS[@]}"; do
    program=$(PATH=/usr/bin:/bin:$PATH type -P "$name") || continue
    ldd "$program" >needed 2>/dev/null || continue
    for word in $(<needed); do
      [[ $word != /* || " ${libraries[*]} " == *" $word "* ]] || libraries+=("$word")
    done
    cp -L --no-preserve=mode -- "$program" "real/$name"
    # shellcheck disable=SC2016
    printf '%s\n' '#!/bin/sh' 'tools=${0%/bin/*}' \
      'exec "$tools"/lib/ld[-6]*.so* --library-path "$tools/lib" "$tools/real/${0##*/}" "$@"' >"bin/$name"
  done
  rm -f needed
  cp -L -t lib -- "${libraries[@]}"
  chmod -R u+rwx .
  du -sb . | cut -f 1
}

# pack_steps SUBMISSION WORKSPACE (ID FIRST_TRY)...: each step's own files. Its live log goes to that try's folder.
pack_steps() {
  local submission=$1
  cd -- "$2" || return
  shift 2
  while (($#)); do
    mkdir -p -- "jobs/$1/try-$2"
    "${TAR[@]}" -cf "$submission/step-$1.tar" --anchored --exclude="jobs/$1/"{try-\*,results\*,unpacking\*} "jobs/$1"
    shift 2
  done
}

# accept_submission SUBMISSION: its jobs can fetch their inputs from now on, unless it is void.
accept_submission() {
  ln -sT . "$1/fate" 2>/dev/null || [[ -L $1/fate || ! -d $1 ]]
}

# unpack_results MARKER (JOB OUTPUT_FILE)...: prints for each job what keeps its results packed, and a NUL.
unpack_results() {
  local marker=$1
  shift
  while (($#)); do
    take_streamed_results "$marker" "$1" "$2" || :
    [[ ! -s $1/results.tar ]] || unpack_into_tries "$1" "$2"
    printf '\0'
    shift 2
  done
}

# A job that is stopped has nothing carried back, so it sends its results after a marker in its output.
take_streamed_results() {
  local found
  found=$(grep -abxF -m 1 -e "$1" -- "$3" 2>/dev/null) || return
  if [[ ! -s $2/results.tar ]]; then
    tail -c "+$((${found%%:*} + ${#1} + 2))" -- "$3" >"$2/results.part" && mv -T -- "$2/results."{part,tar} || return
  fi
  truncate -s "${found%%:*}" -- "$3"
}

# An earlier call may still be at work, so each part arrives by a rename, and the receipt last.
unpack_into_tries() {
  local passing=$1/unpacking.$BASHPID said try part
  mkdir -p -- "$passing"
  if said=$("${TAR[@]}" -xpf "$1/results.tar" -C "$passing" --no-same-owner --delay-directory-restore 2>&1); then
    give_group_of "$1" "$passing"
    for try in "$passing"/try-*; do
      [[ -d $try && ! -L $try ]] || continue
      mkdir -p -- "$1/${try##*/}"
      [[ ! -d $try/out || -L $try/out ]] || chmod u+w -- "$try/out"
      for part in out log receipt; do
        [[ ! -e $try/$part || -L $try/$part || -d $1/${try##*/}/$part ]] || mv -fT -- "$try/$part" "$1/${try##*/}/$part"
      done
    done
    rm -f -- "$1/results.tar"
  elif [[ $said =~ No\ space\ left\ on\ device|Disk\ quota\ exceeded ]]; then
    printf '%s' "${BASH_REMATCH[0]}"
  elif mv -fT -- "$1/results.tar" "$1/results-cut-short.tar" 2>/dev/null; then
    echo "job-controller: its results arrived cut short, as $1/results-cut-short.tar" >>"$2" || :
  fi
  remove_tree "$passing" || :
}
