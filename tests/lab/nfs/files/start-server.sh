# shellcheck shell=bash
# Boots the guest: the NFS server, Slurm's controller and its accounts, and then the three clients.
# If a step fails, the kernel panics and QEMU exits.
# shellcheck source=tests/lab/nfs/files/common.sh
source /lab/common.sh

clients=(login node1 node2)

start_system() {
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t devtmpfs dev /dev
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    mount -t tmpfs -o mode=755 run /run
    mkdir -p /dev/{pts,shm} /run/{munge,mysqld,rpcbind,sshd} /scratch /var/{spool/slurm,tmp} /sys/fs/cgroup/system.slice
    chmod 1777 /tmp /var/tmp
    ln -s /usr/share/zoneinfo/UTC /etc/localtime
    ln -s /proc/self/fd /dev/fd
    ln -s fd/0 /dev/stdin
    ln -s fd/1 /dev/stdout
    ln -s fd/2 /dev/stderr
    modprobe --all virtio_net bridge veth fuse overlay nfsd nfsv3 nfsv4
    chmod 666 /dev/fuse
    echo '+cpuset +cpu +memory +pids' | tee /sys/fs/cgroup/{,system.slice/}cgroup.subtree_control >/dev/null
    ip link add switch type bridge
    ip link set eth0 master switch up
    join_network server switch
}

start_nfs() {
    mkdir -p /export/scratch /var/lib/nfs/v4recovery
    install -d -o researcher -g researcher /export/{home,scratch}/researcher
    install -d -o colleague -g colleague /export/{home,scratch}/colleague
    mv /lab/images /export/scratch/
    touch /var/lib/nfs/{etab,rmtab}
    mount -t nfsd nfsd /proc/fs/nfsd
    rpcbind
    exportfs -r
    rpc.mountd
    rpc.nfsd --grace-time 10 8
}

# await PID COMMAND...: waits until the command succeeds, and fails if that process ends first.
await() {
    local pid=$1
    shift
    until "$@" &>/dev/null; do
        kill -0 "$pid"
        sleep 1
    done
}

start_accounts() {
    # slurmdbd would make its database after a failed connection, which leaves MariaDB's client library broken.
    mkdir /var/lib/accounts/slurm_acct_db
    mariadbd --no-defaults --user=root --datadir=/var/lib/accounts --skip-grant-tables --bind-address=127.0.0.1 \
        --innodb-buffer-pool-size=32M --innodb-log-file-size=8M &>/var/log/mariadb.log &
    await $! test -S /run/mysqld/mysqld.sock
    chmod 600 /etc/slurm/slurmdbd.conf
    slurmdbd -D &>/dev/null &
    await $! sacctmgr list cluster
    sacctmgr --immediate --quiet add cluster guest
    sacctmgr --immediate --quiet add account general
    sacctmgr --immediate --quiet add user researcher,colleague account=general
}

# With a network namespace and a host name of its own, each is an NFS client with its own caches.
# Without an IPC namespace too, MPI would take two nodes for one.
start_client() {
    ip netns add "$1"
    ip link add "to-$1" master switch up type veth peer name eth0 netns "$1"
    nsenter --net="/run/netns/$1" unshare --mount --uts --ipc --pid --fork --mount-proc \
        bash /lab/start-client.sh "$1" &
    echo $! >"/run/$1.pid"
}

nodes_are_idle() {
    [[ $(sinfo --noheader --partition=all --states=idle --format=%D) == 2 ]]
}

start_system
start_sshd server
start_nfs
(umask 077 && head -c 128 /dev/urandom >/etc/munge/munge.key)
munged --force --log-file /var/log/munged.log --seed-file /run/munge/seed
start_accounts
slurmctld -D &>/dev/null &
controller=$!
for client in "${clients[@]}"; do start_client "$client"; done
for client in "${clients[@]}"; do await "$(<"/run/$client.pid")" test -e "/run/$client.ready"; done
await "$controller" nodes_are_idle
echo 'The cluster is up.'
stay
