#!/usr/bin/env bash
# Gets QEMU, and makes the NFS guest's kernel, initramfs and disk from Debian's packages. Run ../install.sh --mpi first.
#
#   install.sh              everything that is missing
#   install.sh --packages   only the machine's own packages, the one part that needs root
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/../installing.sh"

package_of=([busybox]=busybox-static [mkfs.ext4]=e2fsprogs [qemu-system-x86_64]=qemu-system-x86)

guest=$cache/nfs-guest
root=$cache/nfs-guest-root
guest_packages=(
    kmod iproute2 netbase nfs-kernel-server openssh-server rsync procps mawk mount tzdata python3
    munge slurmctld slurmd slurm-client slurmdbd slurm-wlm-mysql-plugin mariadb-server
)
# All that it takes to mount the disk. The other modules are on it.
early_modules=(virtio_pci virtio_blk crc32c_generic ext4)

# With the owner of the files as root, whoever runs this script.
as_root() {
    unshare --map-root-user --mount "$@"
}

in_guest_root() {
    # shellcheck disable=SC2016
    as_root sh -ec 'mount --rbind /dev "$0/dev"; exec chroot "$0" "$@"' "$root" "$@"
}

# Linux 6.1 shows a new job what the node has cached. Later kernels ask the server again after each login,
# which would hide most late files from the tests.
add_kernel() {
    local unpacked=$guest/bookworm
    unpack_debian bookworm "$unpacked" linux-image-amd64
    kernel_version=$(basename "$unpacked"/usr/lib/modules/*)
    mv "$unpacked/boot/vmlinuz-$kernel_version" "$guest/kernel"
    mv "$unpacked/usr/lib/modules" "$root/usr/lib/"
    rm -rf "$unpacked"
}

# What the packages' own scripts would have done.
set_up_system() {
    mkdir -p "$root"/{dev,tmp,usr/local/bin}
    echo 'root:*:0:0::/root:/bin/bash' >"$root/etc/passwd"
    in_guest_root ldconfig
    in_guest_root depmod "$kernel_version"
    in_guest_root mariadb-install-db --no-defaults --force --user=root --datadir=/var/lib/accounts \
        --skip-test-db --innodb-log-file-size=8M >/dev/null
}

# A conda prefix works only at the path where it was installed.
add_apptainer() {
    [[ -e $cache/apptainer/installed ]] || die "Apptainer is missing. Run tests/lab/install.sh first."
    mkdir -p "$root$cache"
    cp -a "$cache/apptainer" "$root$cache/"
    ln -s "$cache/apptainer/bin/apptainer" "$root/usr/local/bin/"
}

add_mpi_image() {
    mkdir -p "$root/opt"
    cp -al "$cache/mpi" "$root/opt/"
}

pack_initramfs() {
    local tree=$guest/tree module number=10
    mkdir -p "$tree"/{bin,modules}
    cp "$(command -v busybox)" "$tree/bin/"
    # Numbered in the order in which they must be loaded. Those under arch/ need a CPU that QEMU does not emulate.
    in_guest_root modprobe --set-version "$kernel_version" --show-depends --all "${early_modules[@]}" |
        awk '$1 == "insmod" && $2 !~ "/arch/" && !seen[$2]++ { print $2 }' |
        while read -r module; do
            number=$((number + 1))
            cp "$root$module" "$tree/modules/$number.ko"
        done
    (cd "$tree" && find . | busybox cpio -o -H newc -R 0:0 2>/dev/null) >"$guest/system.cpio"
    rm -r "$tree"
}

install_guest() {
    local recipe
    [[ -e $cache/mpi/ring.c ]] || die "The image with MPI is missing. Run tests/lab/install.sh --mpi first."
    recipe=$(cat "$0" "$(dirname "$0")/../installing.sh" "$cache/mpi/ring.c" | sha256sum)
    [[ -e $guest/installed && $(<"$guest/installed") == "$recipe" ]] && return
    rm -rf "$guest" "$root"
    mkdir "$guest"
    unpack_debian trixie "$root" "${guest_packages[@]}"
    add_kernel
    echo "lab: packing the NFS guest into $guest"
    set_up_system
    add_apptainer
    add_mpi_image
    pack_initramfs
    as_root mkfs.ext4 -q -O ^has_journal -d "$root" "$guest/disk" 6G >/dev/null
    rm -rf "$root"
    echo "$recipe" >"$guest/installed"
}

[[ $(uname -sm) == 'Linux x86_64' ]] || die "The NFS guest needs Linux on x86-64."
[[ ${1:---packages} == --packages ]] || die "usage: $0 [--packages]"
lock_cache
install_packages
[[ ${1:-} == --packages ]] || install_guest
