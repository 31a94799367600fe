#!/usr/bin/env bash
# Gets what stands around the controller in a REANA deployment. Nothing becomes a service.
#
#   install_reana.sh              everything that is missing
#   install_reana.sh --packages   only Debian's PostgreSQL and Kerberos, the one part that needs root
set -euo pipefail
umask 022
PATH=$PATH:/usr/sbin:/sbin

cache=${JOB_CONTROLLER_LAB_CACHE:-/var/tmp/job-controller-lab-$UID}

# REANA's libraries hold back versions that the controller and each other need.
declare -A environments=(
    [reana-released]='reana-commons==0.9.11 reana-db==0.9.5 setuptools<81'
    [reana-pre-release]='reana-commons==0.95.0a26 reana-db==0.95.0a13 sqlalchemy<2.1 setuptools<81'
    [schemathesis]='schemathesis==4.32.*'
)
declare -A package_of=([kinit]=krb5-user [krb5kdc]=krb5-kdc [kadmin.local]=krb5-admin-server [ip]=iproute2)
declare -A service_of=([krb5-kdc]=krb5-kdc [krb5-admin-server]=krb5-admin-server [postgresql]=postgresql)

die() {
    printf 'lab: %s\n' "$@" >&2
    exit 1
}

# The default place is in a folder that everyone can write, and the lab runs what it finds there.
lock_cache() {
    mkdir -p "$cache"
    [[ -O $cache && ! -L $cache ]] ||
        die "$cache is not a folder of yours. Set JOB_CONTROLLER_LAB_CACHE to one that is."
    exec 9>"$cache/reana.lock"
    flock 9
}

missing_packages() {
    local program
    for program in "${!package_of[@]}"; do
        command -v "$program" >/dev/null || echo "${package_of[$program]}"
    done
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || command -v initdb >/dev/null || echo postgresql
}

apt_get() {
    local attempt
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
    apt_get install -y --no-install-recommends --download-only "${packages[@]}" ||
        die "apt-get could not fetch: ${packages[*]}"
    # With no network: Kerberos's set-up script would ask DNS for a realm.
    DEBIAN_FRONTEND=noninteractive unshare --net apt-get -qq -o DPkg::Lock::Timeout=300 install -y \
        --no-install-recommends --no-download "${packages[@]}" 9>&- >/dev/null ||
        die "apt-get could not install: ${packages[*]}"
)

install_environment() {
    local folder=$cache/$1 wanted=${environments[$1]} requirements
    [[ -x $folder/bin/python && -e $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return
    echo "lab: installing $wanted into $folder"
    read -r -a requirements <<<"$wanted"
    "${PYTHON:-python3}" -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet "${requirements[@]}"
    echo "$wanted" >"$folder/installed"
}

[[ $(uname -s) == Linux ]] || die "The lab needs Linux."
case ${1:-} in
"")
    lock_cache
    install_packages
    for name in "${!environments[@]}"; do
        install_environment "$name"
    done
    ;;
--packages)
    lock_cache
    install_packages
    ;;
*) die "usage: $0 [--packages]" ;;
esac
