# shellcheck shell=bash
# start-client.sh login|node1|node2: the first process in that machine's namespaces.
# shellcheck source=tests/lab/nfs/files/common.sh
source /lab/common.sh
name=$1

join_network "$name" eth0
mkdir -m 1777 "/export/tmp-$name"
mount --bind "/export/tmp-$name" /tmp
mount -t tmpfs shm /dev/shm
mount -t devpts pts /dev/pts
# The server's files are to be reached only through NFS.
mount -t tmpfs -o ro hidden /export
mount.nfs server:/scratch /scratch -o vers=4.2
mount.nfs server:/export/home /home -o vers=3,nolock

if [[ $name == login ]]; then
    start_sshd login
else
    # As systemd would, which is not there.
    service=/sys/fs/cgroup/system.slice/slurmd-$name.service
    mkdir "$service" "/var/spool/slurm/$name"
    (echo 0 >"$service/cgroup.procs" && exec slurmd -N "$name")
fi
touch "/run/$name.ready"
stay
