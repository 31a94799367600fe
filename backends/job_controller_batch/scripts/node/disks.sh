# shellcheck shell=bash
# On the compute node: gets a step's results home though it has filled a disk, and names that disk.
# shellcheck disable=SC2034,SC2154 # wrapper.sh shares these variables

# take_room FILE: adds 64 KiB to the file, with no process. Emptying the file gives that room back.
take_room() {
  printf '%65536s' '' >>"$1"
} 2>/dev/null

has_room() {
  take_room "$1/room" && : >"$1/room"
}

# The receipt is made from lists in `scratch`. If there is no room for them, `scratch` becomes a folder beside the
# results, with links to what the first one holds.
leave_full_scratch() {
  local spare=$try/spare-scratch
  [[ -d $scratch ]] && ! has_room "$scratch" || return 0
  [[ $scratch == "$try"/* ]] || note_full_scratch
  remove_tree "$scratch/container"
  remove_tree "$scratch/lists"
  rm -f -- "$scratch"/{reserve,room}
  if ! refusal_of_room "$try" >/dev/null && mkdir -- "$spare"; then
    ln -s -t "$spare" -- "$scratch"/* 2>/dev/null
    scratch=$spare
    # For sort.
    export TMPDIR=$spare
  fi
  mkdir -- "$scratch/lists"
}

note_full_scratch() {
  local base note
  find_scratch_base
  note="node_scratch ($base on $HOSTNAME) was full when the step ended."
  note+=" It holds the step's /tmp and, with isolation: overlay, what it writes outside its workdir."
  notes+=("$note Write less there, or set node_scratch to a larger disk.")
  full_disks+=(node_scratch)
}

# Fails if there is room.
note_full_remote_root() {
  local refusal note largest
  [[ ${full_disks[*]} != *remote_root* ]] || return 0
  refusal=$(refusal_of_room "$try") || return
  largest=$(find -P "$try/out" "$try/log" -type f -printf '%k KiB in %f\n' 2>/dev/null | sort -rn | head -n 3)
  note="remote_root was full when the step ended: $refusal. The step's largest files there: ${largest//$'\n'/, }."
  notes+=("$note To make room, they may be removed from the cluster once they have been fetched.")
  full_disks+=(remote_root)
}

# Takes what was copied from the overlay's upper folder out of TRY/out again, since it may be cut short.
withdraw_upper() {
  (cd -- "$scratch/upper" && find -P . ! -type d -print0) | (cd -- "$try/out" && xargs -0 rm -f)
} 2>/dev/null
