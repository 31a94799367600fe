#!/usr/bin/env bash
# Gets the programs of the HTCondor lab. It needs what install.sh gets, too.
#
#   install_htcondor.sh [RELEASE...]    23.9, which is the default, or newest
# shellcheck source=tests/lab/installing.sh
source "$(dirname "$0")/installing.sh"

declare -A suite_of=([23.9]=trixie [newest]=forky)
pool_packages=(condor python3 openssh-server rsync procps mawk mount tzdata openssl krb5-kdc krb5-admin-server)

lock_cache htcondor
for release in "${@:-23.9}"; do
    suite=${suite_of[$release]:-}
    [[ $suite ]] || die "The lab has no HTCondor $release. Choose among: ${!suite_of[*]}"
    unpack_debian "$suite" "$cache/debian-$suite-htcondor" "${pool_packages[@]}"
done
