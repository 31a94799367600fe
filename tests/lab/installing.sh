# shellcheck shell=bash
# What the labs' install scripts share. Each sets `package_of` (by program) and `service_of` (by package).
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

cache=${JOB_CONTROLLER_LAB_CACHE:-/var/tmp/job-controller-lab-$UID}
declare -A package_of=() service_of=()
apt_prefix=()

die() {
    printf 'lab: %s\n' "$@" >&2
    exit 1
}

missing_packages() {
    local program
    for program in "${!package_of[@]}"; do
        # A program that is on no PATH is given as a pattern of its place.
        command -v "$program" >/dev/null || { [[ $program == /* ]] && compgen -G "$program" >/dev/null; } ||
            echo "${package_of[$program]}"
    done | sort
}

# lock_cache [NAME]: scripts that give different names may run side by side.
# The default place is in a folder that everyone can write, and the lab runs what it finds there.
lock_cache() {
    mkdir -p "$cache"
    [[ -O $cache && ! -L $cache ]] ||
        die "$cache is not a folder of yours. Set JOB_CONTROLLER_LAB_CACHE to one that is."
    exec 9>"$cache/${1:-install}.lock"
    flock 9
}

apt_get() {
    local attempt
    # The time-out covers dpkg's lock only; the locks of the lists and archives fail at once.
    for attempt in 1 2 3 4 5; do
        DEBIAN_FRONTEND=noninteractive "${apt_prefix[@]}" apt-get -qq -o DPkg::Lock::Timeout=300 "$@" \
            8>&- 9>&- >/dev/null && return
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
    exec 8>"$cache/packages.lock"
    flock 8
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
    apt_get install -y --no-install-recommends --download-only "${packages[@]}" ||
        die "apt-get could not fetch: ${packages[*]}"
    # With no network, where that is allowed: Kerberos's set-up script would ask DNS for a realm.
    ! unshare --net true 2>/dev/null || apt_prefix=(unshare --net)
    apt_get install -y --no-install-recommends --no-download "${packages[@]}" ||
        die "apt-get could not install: ${packages[*]}"
)

# install_from_conda_forge PREFIX SPEC...
install_from_conda_forge() {
    local prefix=$1 downloads=$1.downloads
    shift
    rm -rf "$prefix" "$downloads"
    if command -v micromamba >/dev/null; then
        micromamba create --quiet --yes --root-prefix "$downloads" --prefix "$prefix" \
            --override-channels --channel conda-forge "$@" >/dev/null
    else
        # py-rattler is the conda project's own installer library, and needs nothing but PyPI.
        "${PYTHON:-python3}" -m venv "$downloads/venv"
        "$downloads/venv/bin/pip" install --quiet 'py-rattler>=0.20'
        "$downloads/venv/bin/python" - "$prefix" "$downloads/packages" "$@" <<'PYTHON'
import asyncio, os, sys
import rattler

async def install(prefix, downloads, *specs):
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)  # rattler's threads can abort an interpreter that shuts down in good order
PYTHON
    fi
    rm -rf "$downloads"
}

# unpack_debian SUITE FOLDER PACKAGE...: a Debian release's packages, with all that they need.
# It needs no root, runs no script of a package, and leaves the machine's own apt state alone.
unpack_debian() {
    local suite=$1 root=$2 apt=$2.apt name
    shift 2
    [[ -e $root/installed && $(<"$root/installed") == "$*" ]] && return
    echo "lab: unpacking Debian's $suite into $root"
    rm -rf "$apt"
    mkdir -p "$apt"/{lists/partial,cache/archives/partial} "$root"/usr/{bin,sbin,lib,lib64}
    : >"$apt/status"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main" \
        >"$apt/sources.list"
    local options=(
        -o Dir::State::lists="$apt/lists" -o Dir::State::status="$apt/status" -o Dir::Cache="$apt/cache"
        -o Dir::Etc::sourcelist="$apt/sources.list" -o Dir::Etc::sourceparts=- -o APT::Sandbox::User="$(id -un)"
        -o Acquire::Languages=none
    )
    apt_get "${options[@]}" update || die "apt-get cannot list the packages of $suite."
    apt_get "${options[@]}" install -y --download-only --no-install-recommends '?essential' "$@" ||
        die "apt-get could not fetch from $suite: $*"
    for name in bin sbin lib lib64; do ln -sfn "usr/$name" "$root/$name"; done
    for name in "$apt"/cache/archives/*.deb; do
        dpkg-deb --fsys-tarfile "$name" |
            tar -x -C "$root" --keep-directory-symlink --no-same-owner --no-same-permissions \
                --exclude=./usr/share/{doc,info,locale,man}
    done
    # The packages' scripts would have made these links.
    ln -sf mawk "$root/usr/bin/awk"
    for name in "$root"/usr/sbin/*-wlm; do [[ ! -e $name ]] || ln -sf "${name##*/}" "${name%-wlm}"; done
    # And this bytecode, without which each start of Python takes several times as long.
    [[ ! -L $root/usr/bin/python3 ]] ||
        unshare --map-root-user --root="$root" python3 -m compileall -q -x '/test/' "/usr/lib/$(readlink "$root/usr/bin/python3")"
    rm -rf "$apt"
    echo "$*" >"$root/installed"
}

# The machine's own, if it has one.
debian_mirror() {
    local own
    # shellcheck disable=SC2016 # apt fills it in
    own=$(grep -m 1 '/debian/$' <(apt-get indextargets --no-release-info --format '$(REPO_URI)') || true)
    echo "${own:-http://ftp.debian.org/debian}"
}
