#!/usr/bin/env bash
# Gets the programs of the Slurm lab: Debian's packages, and Apptainer from conda-forge.
#
#   install.sh              everything of the lab that is missing
#   install.sh --tests      that, and the browser, terminal, zsh and curl that only tests need
#   install.sh --packages   only Debian's packages for both, the one part that needs root
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/installing.sh"

package_of=(
    [busybox]=busybox-static [docker-registry]=docker-registry [munged]=munge [rsync]=rsync
    [sbatch]=slurm-client [skopeo]=skopeo [slurmctld]=slurmctld [slurmd]=slurmd
    [ssh]=openssh-client [sshd]=openssh-server [tcsh]=tcsh [nsenter]=util-linux [mount]=mount
)
service_of=(
    [docker-registry]=docker-registry [munge]=munge [openssh-server]=ssh [rsync]=rsync
    [slurmctld]=slurmctld [slurmd]=slurmd
)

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

[[ $(uname -s) == Linux ]] || die "The lab needs Linux."
case ${1:-} in
"") ;;
--tests | --packages)
    package_of+=([chromium]=chromium [chromedriver]=chromium-driver [curl]=curl [tmux]=tmux [zsh]=zsh)
    ;;
*) die "usage: $0 [--tests | --packages]" ;;
esac
lock_cache
install_packages
[[ ${1:-} == --packages ]] || install_apptainer
