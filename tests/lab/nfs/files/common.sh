# shellcheck shell=bash
# For the first process of each of the guest's four machines.
set -eu
export PATH=/usr/sbin:/usr/bin
if (($$ != 1)); then
    echo "$0 runs only inside the guest." >&2
    exit 1
fi
trap 'tail -n 15 /var/log/*.log' EXIT

# join_network NAME DEVICE
join_network() {
    hostname "$1"
    ip -batch - <<IP
link set lo up
address add $(awk -v name="$1" '$2 == name { print $1 }' /etc/hosts)/24 dev $2
link set $2 up
IP
}

start_sshd() {
    /usr/sbin/sshd -E "/var/log/sshd-$1.log"
}

# The first process must stay, and bash reaps orphans while it waits.
stay() {
    sleep infinity &
    wait $!
}
