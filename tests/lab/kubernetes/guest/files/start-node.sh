# shellcheck shell=dash
# Runs only inside the guest. If a step fails, the kernel panics and QEMU exits.
set -eu
[ $$ = 1 ]
export PATH=/usr/sbin:/usr/bin:/applets

busybox mkdir -p /applets /proc /sys /dev /run /tmp /var/log
/usr/bin/busybox --install -s /applets
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount --make-rshared /
modprobe -a virtio_pci virtio_net 9pnet_virtio 9p overlay veth

hostname guest-node
echo 'root:x:0:0::/:/applets/sh' >/etc/passwd
echo '127.0.0.1 localhost' >/etc/hosts
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id
touch /etc/resolv.conf
ip link set lo up
ip link set eth0 up
ip address add 10.0.2.15/24 dev eth0
ip route add default via 10.0.2.2

# With no cache, pods see the host's changes at once.
workspaces=$(cat /lab/workspaces)
mkdir -p "$workspaces"
mount -t 9p -o trans=virtio,version=9p2000.L,cache=none,msize=512000 workspaces "$workspaces"

containerd --config /lab/containerd.toml &
until [ -S /run/containerd/containerd.sock ]; do sleep 0.2; done
ctr --namespace k8s.io images import /lab/image.tar
ctr --namespace k8s.io images import /lab/pause.tar

# The API server dials the node by this name, and so reaches the port that QEMU forwards.
kubelet --config /lab/kubelet.yaml --kubeconfig /lab/kubeconfig --hostname-override localhost \
    --node-ip 10.0.2.15 --port "$(cat /lab/kubelet-port)"
