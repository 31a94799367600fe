#!/usr/bin/env bash
# Holds a lab's namespaces open until a line or the end of the input arrives, then removes the lab's folder.
# The input also ends when the lab's owner is killed, so nothing outlives it.
#
#   sandbox.sh hold ROOT HOSTNAME [UNSHARE_OPTION]...
set -eu
role=$1 root=$2 name=$3
shift 3

case $role in
hold)
    # An overlay's work folder has mode 000.
    trap 'rm -rf "$root" 2>/dev/null || { chmod -R u+rwX "$root"; rm -rf "$root"; }' EXIT
    unshare "$@" --mount --uts --pid --fork --kill-child bash "$0" init "$root" "$name"
    ;;
init)
    # Until /proc is mounted again, it gives the id that this process has outside.
    read -r outer_pid _ </proc/self/stat
    mount -t proc proc /proc
    busybox hostname "$name"
    # One mount for all of /etc. A mount on a single file would vanish when the machine replaces that file,
    # as installing a package does with passwd and group.
    mkdir "$root/machine-etc"
    mount --rbind /etc "$root/machine-etc"
    find /etc -mindepth 1 -maxdepth 1 -type l -exec cp -Pn -t "$root/etc" {} + 2>/dev/null || :
    find "$root/machine-etc" -mindepth 1 -maxdepth 1 -exec ln -s -t "$root/etc" {} + 2>/dev/null || :
    mount --bind "$root/etc" /etc
    mount -t tmpfs -o ro,mode=555 hidden "$root/workspaces"
    for link in "$root"/lent/*.source; do
        [[ ! -e $link ]] || mount --rbind "$link" "${link%.source}"
    done
    mount --bind "$root/node-tmp" /tmp
    [[ ! -e $root/sg ]] || mount --bind /usr/bin/sg "$root/sg"
    # Not a chroot, in which no user namespace may be made.
    [[ ! -e $root/usr ]] || mount --bind -o ro "$root/usr" /usr
    hash -r
    echo "$outer_pid"
    # As process 1, bash reaps orphans while it waits here. When it exits, the kernel kills all the rest.
    head -n 1 >/dev/null
    exit 0
    ;;
esac
