#!/usr/bin/env bash
# Gets the programs of the Slurm lab: Debian's packages, and Apptainer and micromamba from conda-forge.
#
#   install.sh                     what the default lab lacks
#   install.sh --slurm RELEASE...  that, and other releases of Slurm: 22.05, newest
#   install.sh --singularity       that, and SingularityCE
#   install.sh --lmod              that, and a cluster that also has Lmod
#   install.sh --mpi               that, and an image with a program for MPICH and one for Open MPI
#   install.sh --snakemake         that, conda for plain Snakemake, and R, Julia and Jupyter
#   install.sh --tests             that, Slurm 22.05, two Pythons, and the browser, terminal, zsh and curl of the tests
#   install.sh --packages          only the machine's own packages for all these, the one part that needs root
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/installing.sh"

package_of=(
    [busybox]=busybox-static [docker-registry]=docker-registry [rsync]=rsync [skopeo]=skopeo
    [ssh]=openssh-client [nsenter]=util-linux [mount]=mount [sg]=login [git]=git [fusermount3]=fuse3
    [/usr/share/keyrings/debian-archive-keyring.gpg]=debian-archive-keyring
)
service_of=([docker-registry]=docker-registry [rsync]=rsync)

declare -A suite_of=([22.05]=bookworm [24.11]=trixie [newest]=forky)
# Without tzdata, /etc/localtime dangles and Apptainer does not start.
cluster_packages=(
    slurmctld slurmd slurm-client munge openssh-server rsync procps mawk mount tzdata openssl tcsh zsh python3
    krb5-kdc krb5-admin-server
)

install_release() {
    local suite=${suite_of[$1]:-}
    [[ $suite ]] || die "The lab has no Slurm $1. Choose among: ${!suite_of[*]}"
    unpack_debian "$suite" "$cache/debian-$suite" "${cluster_packages[@]}"
    # R calls it by this path, and a package's script would have made the link.
    ln -sf which.debianutils "$cache/debian-$suite/usr/bin/which"
}

install_apptainer() {
    [[ -e $cache/apptainer/installed && -x $cache/apptainer/bin/apptainer ]] && return
    echo "lab: installing Apptainer from conda-forge into $cache"
    install_from_conda_forge "$cache/apptainer" 'apptainer>=1.4,<1.5'
    # Apptainer looks for mksquashfs and its other tools on PATH, where this folder is not.
    echo "binary path = $cache/apptainer/bin:\$PATH:/usr/sbin:/usr/bin:/sbin:/bin" \
        >>"$cache/apptainer/etc/apptainer/apptainer.conf"
    # Under root, the lab's daemons run as another account.
    chmod -R go+rX "$cache/apptainer"
    chmod go+rx "$cache"
    touch "$cache/apptainer/installed"
}

install_micromamba() {
    [[ -e $cache/micromamba/installed ]] && return
    echo "lab: installing micromamba from conda-forge into $cache"
    install_from_conda_forge "$cache/micromamba" 'micromamba>=2'
    chmod -R go+rX "$cache/micromamba"
    touch "$cache/micromamba/installed"
}

install_singularity() {
    [[ -e $cache/singularity/installed ]] && return
    echo "lab: installing SingularityCE from conda-forge into $cache"
    install_from_conda_forge "$cache/singularity" singularityce
    local tool
    for tool in mksquashfs unsquashfs; do
        echo "$tool path = $cache/singularity/bin/$tool"
    done >>"$cache/singularity/etc/singularity/singularity.conf"
    chmod -R go+rX "$cache/singularity"
    touch "$cache/singularity/installed"
}

# The oldest that the agent allows, and the newest that there is.
install_pythons() {
    local name
    local -A specs=([3.6]='python=3.6' [newest]='python>=3.14')
    for name in "${!specs[@]}"; do
        [[ ! -e $cache/python-$name/installed ]] || continue
        echo "lab: installing ${specs[$name]} from conda-forge into $cache"
        install_from_conda_forge "$cache/python-$name" "${specs[$name]}"
        chmod -R go+rX "$cache/python-$name"
        touch "$cache/python-$name/installed"
    done
}

install_for_snakemake() {
    local name packages
    local -A specs=([conda]='conda>=24.7' [languages]='r-base julia nbconvert-core ipykernel')
    for name in "${!specs[@]}"; do
        [[ ! -e $cache/$name/installed ]] || continue
        echo "lab: installing ${specs[$name]} from conda-forge into $cache"
        read -r -a packages <<<"${specs[$name]}"
        install_from_conda_forge "$cache/$name" "${packages[@]}"
        chmod -R go+rX "$cache/$name"
        touch "$cache/$name/installed"
    done
}

install_lmod() {
    local suite=${suite_of[${releases[0]}]}
    unpack_debian "$suite" "$cache/debian-$suite-lmod" "${cluster_packages[@]}" lmod
}

# Debian 12's MPICH speaks PMI, and its Open MPI speaks PMIx. The whole tree serves as the image.
install_mpi() {
    local root=$cache/mpi source
    source=$(dirname "$0")/ring.c
    unpack_debian bookworm "$root" gcc libc6-dev libmpich-dev libopenmpi-dev openmpi-bin
    ! cmp -s "$source" "$root/ring.c" || return 0
    mkdir -p "$root"/{dev,home,proc,sys,tmp,usr/local/bin,var/tmp}
    touch "$root"/etc/{group,hosts,passwd,resolv.conf}
    # shellcheck disable=SC2016
    unshare --map-root-user --root="$root" sh -ec '
        cat >/tmp/ring.c
        ldconfig
        system=$(gcc -dumpmachine)
        gcc /tmp/ring.c -o /usr/local/bin/ring-mpich -I/usr/include/$system/mpich -lmpich
        gcc /tmp/ring.c -o /usr/local/bin/ring-openmpi -I/usr/lib/$system/openmpi/include -l:libmpi.so.40
        mv /tmp/ring.c /
    ' <"$source"
}

[[ $(uname -s) == Linux ]] || die "The lab needs Linux."
releases=("${JOB_CONTROLLER_TEST_SLURM:-24.11}")
case ${1:-} in
"" | --singularity | --lmod | --mpi | --snakemake) ;;
--slurm) releases+=("${@:2}") ;;
--tests | --packages)
    package_of+=([chromium]=chromium [chromedriver]=chromium-driver [curl]=curl [git]=git [tmux]=tmux [zsh]=zsh)
    package_of+=([node]=nodejs) # for CWL's expressions
    releases+=(22.05)
    ;;
*) die "usage: $0 [--slurm RELEASE... | --singularity | --lmod | --mpi | --snakemake | --tests | --packages]" ;;
esac
lock_cache
install_packages
[[ ${1:-} != --packages ]] || exit 0
install_apptainer
install_micromamba
for release in "${releases[@]}"; do
    install_release "$release"
done
[[ ${1:-} != --tests ]] || install_pythons
[[ ${1:-} != --singularity ]] || install_singularity
[[ ${1:-} != --snakemake ]] || install_for_snakemake
[[ ${1:-} != --lmod ]] || install_lmod
[[ ${1:-} != --mpi ]] || install_mpi
