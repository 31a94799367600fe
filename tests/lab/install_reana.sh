#!/usr/bin/env bash
# Gets what stands around the controller in a REANA deployment. Nothing becomes a service.
#
#   install_reana.sh              everything that is missing
#   install_reana.sh --packages   only Debian's PostgreSQL, Kerberos and gcc, the one part that needs root
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/installing.sh"

# REANA's libraries hold back versions that the controller and each other need.
declare -A environments=(
    [reana-released]='reana-commons==0.9.11 reana-db==0.9.5 setuptools<81'
    [reana-pre-release]='reana-commons==0.95.0a26 reana-db==0.95.0a13 sqlalchemy<2.1 setuptools<81'
    [schemathesis]='schemathesis==4.32.*'
)
package_of=(
    [kinit]=krb5-user [ip]=iproute2 [gcc]=gcc [/usr/include/stdio.h]=libc6-dev
    ['/usr/lib/postgresql/*/bin/initdb']=postgresql
)
service_of=([postgresql]=postgresql)

install_environment() {
    local folder=$cache/$1 wanted=${environments[$1]} requirements
    [[ -x $folder/bin/python && -e $folder/installed && $(<"$folder/installed") == "$wanted" ]] && return
    echo "lab: installing $wanted into $folder"
    read -r -a requirements <<<"$wanted"
    "${PYTHON:-python3}" -m venv --clear "$folder"
    "$folder/bin/pip" install --quiet "${requirements[@]}"
    echo "$wanted" >"$folder/installed"
}

# pip uses one core, so the environments are made side by side.
install_environments() {
    local name failed=()
    local -A installer_of=()
    for name in "${!environments[@]}"; do
        install_environment "$name" &
        installer_of[$name]=$!
    done
    for name in "${!installer_of[@]}"; do
        wait "${installer_of[$name]}" || failed+=("$name")
    done
    ((${#failed[@]} == 0)) || die "pip could not install: ${failed[*]}. Its own words are above."
}

[[ $(uname -s) == Linux ]] || die "The lab needs Linux."
case ${1:-} in
"")
    lock_cache reana
    install_packages
    install_environments
    ;;
--packages)
    lock_cache reana
    install_packages
    ;;
*) die "usage: $0 [--packages]" ;;
esac
