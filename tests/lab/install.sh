#!/usr/bin/env bash
# Gets the programs of the Slurm lab, a browser and a terminal: Debian's packages, and Apptainer from conda-forge.
#
#   install.sh              everything that is missing
#   install.sh --packages   only Debian's packages, the one part that needs root
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

cache=${JOB_CONTROLLER_LAB_CACHE:-/var/tmp/job-controller-lab-$UID}
apptainer_spec='apptainer>=1.4,<1.5'

declare -A package_of=(
    [busybox]=busybox-static [docker-registry]=docker-registry [munged]=munge [rsync]=rsync
    [sbatch]=slurm-client [skopeo]=skopeo [slurmctld]=slurmctld [slurmd]=slurmd
    [ssh]=openssh-client [sshd]=openssh-server [tcsh]=tcsh [nsenter]=util-linux [mount]=mount
    [chromium]=chromium [chromedriver]=chromium-driver [tmux]=tmux
)
declare -A service_of=(
    [docker-registry]=docker-registry [munge]=munge [openssh-server]=ssh [rsync]=rsync
    [slurmctld]=slurmctld [slurmd]=slurmd
)

die() {
    printf 'lab: %s\n' "$@" >&2
    exit 1
}

missing_packages() {
    local program
    for program in "${!package_of[@]}"; do
        command -v "$program" >/dev/null || echo "${package_of[$program]}"
    done | sort
}

# The default place is in a folder that everyone can write, and the lab runs what it finds there.
lock_cache() {
    mkdir -p "$cache"
    [[ -O $cache && ! -L $cache ]] ||
        die "$cache is not a folder of yours. Set JOB_CONTROLLER_LAB_CACHE to one that is."
    exec 9>"$cache/install.lock"
    flock 9
}

apt_get() {
    local attempt
    # The time-out covers dpkg's lock only; the locks of the lists and archives fail at once.
    for attempt in 1 2 3 4 5; do
        DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" 9>&- >/dev/null && return
        sleep $((attempt * 2))
    done
    return 1
}

disable_services() {
    local package service
    for package in "$@"; do
        service=${service_of[$package]:-}
        [[ $service ]] || continue
        # Which of these exist depends on the release and its init system.
        systemctl disable "$service.socket" &>/dev/null || true
        systemctl disable "$service.service" &>/dev/null || true
        update-rc.d "$service" disable &>/dev/null || true
    done
}

install_packages() (
    mapfile -t packages < <(missing_packages)
    ((${#packages[@]})) || exit 0
    command -v apt-get >/dev/null ||
        die "There is no apt-get here. Install your system's counterparts of: ${packages[*]}"
    ((UID == 0)) || die "These packages are missing: ${packages[*]}" \
        "Install them, with no service enabled or started: sudo $(realpath "$0") --packages"

    echo "lab: installing ${packages[*]}"
    # Debian starts a daemon on installing it, unless this file forbids that.
    policy=/usr/sbin/policy-rc.d
    own_policy=
    trap 'disable_services "${packages[@]}"; [[ -z $own_policy ]] || rm -f "$policy"' EXIT
    if [[ ! -e $policy ]]; then
        own_policy=yes
        printf '#!/bin/sh\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    apt_get update || die "apt-get update failed."
    apt_get install -y --no-install-recommends "${packages[@]}" || die "apt-get could not install: ${packages[*]}"
)

# py-rattler is the conda project's own installer library, and needs nothing but PyPI.
install_with_rattler() {
    local downloads=$1
    "${PYTHON:-python3}" -m venv "$downloads/venv"
    "$downloads/venv/bin/pip" install --quiet 'py-rattler>=0.20'
    "$downloads/venv/bin/python" - "$apptainer_spec" "$cache/apptainer" "$downloads/packages" <<'PYTHON'
import asyncio, sys
import rattler

async def install(spec, prefix, downloads):
    records = await rattler.solve(["conda-forge"], [spec], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
PYTHON
}

has_apptainer() {
    [[ -e $cache/apptainer/installed && -x $cache/apptainer/bin/apptainer ]]
}

install_apptainer() {
    has_apptainer && return
    echo "lab: installing Apptainer from conda-forge into $cache"
    local downloads=$cache/downloads
    rm -rf "$cache/apptainer" "$downloads"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --root-prefix "$downloads" --prefix "$cache/apptainer" \
            --override-channels --channel conda-forge "$apptainer_spec" >/dev/null
    else
        install_with_rattler "$downloads"
    fi
    rm -rf "$downloads"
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
"")
    lock_cache
    install_packages
    install_apptainer
    ;;
--packages)
    lock_cache
    install_packages
    ;;
*) die "usage: $0 [--packages]" ;;
esac
