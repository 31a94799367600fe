#!/usr/bin/env bash
# Gets the programs of the Kubernetes labs. Nothing becomes a service.
#
#   install.sh control-plane   etcd, the API server, its controllers and bubblewrap, from conda-forge
#   install.sh node            those, QEMU, and the files of the guest that runs a real kubelet
#
# The kubelet, containerd and runc are only unpacked. Never run them outside the guest: a kubelet
# rewrites its host's sysctls and cgroups.
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/../installing.sh"

programs=$cache/kubernetes
guest=$cache/kubernetes-guest
downloads=$cache/kubernetes-downloads

conda_specs=('kubernetes-server=1.34' etcd bubblewrap)
guest_packages=(
    busybox-static containerd containernetworking-plugins runc mount
    libblkid1 libc6 libgcc-s1 libmount1 libpcre2-8-0 libseccomp2 libselinux1
)
guest_modules=(virtio_pci virtio_net 9p 9pnet_virtio overlay veth)

require_program() {
    local program=$1 package=$2
    command -v "$program" >/dev/null && return
    if ((UID != 0)) || ! command -v apt-get >/dev/null; then
        die "$program is missing. On Debian: sudo apt-get install --no-install-recommends $package"
    fi
    package_of=([$program]=$package)
    install_packages
}

install_control_plane() {
    require_program busybox busybox-static
    [[ -e $programs/installed ]] && return
    echo "lab: installing the Kubernetes control plane from conda-forge into $cache"
    install_from_conda_forge "$programs" "${conda_specs[@]}"
    rm -f "$programs"/bin/{kubeadm,kube-aggregator,kube-proxy}
    touch "$programs/installed"
}

# With package lists of its own, apt needs no root.
private_apt() {
    local tool=$1
    shift
    mkdir -p "$downloads"/apt/{lists,cache/archives}/partial
    "$tool" -q -o Dir::State::Lists="$downloads/apt/lists" -o Dir::Cache="$downloads/apt/cache" \
        -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack_guest_packages() (
    local target=$1 kernel folder archive
    mkdir -p "$downloads/debs"
    cd "$downloads/debs"
    private_apt apt-get update >update.log 2>&1 || cat update.log >&2
    kernel=$(private_apt apt-cache depends linux-image-amd64 | awk '$1 == "Depends:" { print $2; exit }')
    [[ $kernel ]] || die "apt knows no linux-image-amd64. The guest is made of Debian's packages for x86-64."
    private_apt apt-get download "$kernel" "${guest_packages[@]}" >/dev/null
    # The packages disagree on whether /bin and /lib are under /usr.
    for folder in bin sbin lib lib64; do
        mkdir -p "$target/usr/$folder"
        ln -s "usr/$folder" "$target/$folder"
    done
    for archive in *.deb; do
        dpkg-deb --fsys-tarfile "$archive" | tar -x --keep-directory-symlink -C "$target"
    done
)

keep_needed_modules() {
    local root=$1 version folder module
    version=$(basename "$root"/lib/modules/*)
    folder=$root/lib/modules/$version
    busybox depmod -b "$root" "$version"
    for module in "${guest_modules[@]}"; do
        grep -E "/$module\.ko[.a-z]*:" "$folder/modules.dep" || true # absent when built in
    done | tr -s ': ' '\n' | sort -u | sed "s|^|$folder/|" >"$downloads/modules"
    find "$folder" -name '*.ko*' | grep -vxFf "$downloads/modules" | xargs -d '\n' rm
    busybox depmod -b "$root" "$version"
}

install_guest() {
    require_program qemu-system-x86_64 qemu-system-x86
    [[ -e $guest/installed ]] && return
    command -v apt-get >/dev/null || die "The guest is made of Debian's packages, and there is no apt-get here."
    echo "lab: packing the Kubernetes guest into $cache"
    local root=$downloads/archive/system
    rm -rf "$guest" "$downloads/archive" "$downloads/debs"
    mkdir -p "$guest"
    unpack_guest_packages "$root"
    keep_needed_modules "$root"
    mv "$root"/boot/vmlinuz-* "$guest/kernel"
    cp "$programs/bin/kubelet" "$root/usr/bin/"
    rm -rf "${root:?}"/{boot,usr/share,usr/lib/*/gconv,usr/bin/containerd-shim{,-runc-v1}}
    find "$root/usr/lib/cni" -type f ! -name ptp ! -name host-local ! -name loopback -delete
    chmod -R ug-s "$root"
    (cd "$downloads/archive" && find . | busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$guest/system.cpio"
    touch "$guest/installed"
}

[[ $(uname -s) == Linux ]] || die "The lab needs Linux."
case ${1:-} in
control-plane)
    lock_cache kubernetes
    trap 'rm -rf "$downloads"' EXIT
    install_control_plane
    ;;
node)
    lock_cache kubernetes
    trap 'rm -rf "$downloads"' EXIT
    install_control_plane
    install_guest
    ;;
*) die "usage: $0 control-plane|node" ;;
esac
