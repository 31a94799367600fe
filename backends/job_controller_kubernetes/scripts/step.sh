# shellcheck shell=bash
# Process 1 of a step's container. Arguments: workspace, ticket, workdir, PATH or nothing, command, umask.
# It names no variable, since any name might be one of the step's.

refuse() {
    printf '[job-controller] The step did not start. %s\n' "$*"
    exit 125
}

has_ticket() {
    # Listing a folder makes an NFS client look again.
    : "$1"/.* "${2%/*}"/*
    [[ -e $2 ]]
}

exec </dev/null 2>&1
umask "$6"

[[ -x $1 && (-x ${2%/*} || ! -e ${2%/*}) ]] ||
    refuse "Its uid $UID may not enter the workspace $1. Set the backend's uid to the workspace's owner."
has_ticket "$@" || { sleep 3 && has_ticket "$@"; } ||
    refuse "What the pod has at $1 is not the controller's workspace: it lacks $2." \
        "Put the workspace on storage that the nodes share, and name that in workspace_volumes."
[[ ! -s $2 ]] || refuse "An earlier pod has run it, and a step runs only once. Submit it again."
echo used >"$2" || refuse "The pod cannot write in the workspace $1. Check the volume's access mode and free space."
[[ -d $3 ]] || mkdir -p -- "$3" || refuse "Its uid $UID cannot create the workdir $3. Check the workspace's permissions."

# As a variable of the container, a PATH without bash would have kept this script from starting.
[[ -z $4 ]] || export PATH=$4

# Process 1 ignores signals that it does not handle, so the step runs as a child, in a group of its own.
trap 'kill -TERM -- "-$!"; wait "$!"; exit 143' TERM
# bash announces the child's end, which may come before the next line.
exec 2>/dev/null
set -m
"$BASH" -c -- "$5" bash 2>&1 &
wait "$!"
