# shellcheck shell=bash
# Writes $X509_USER_PROXY, from a ready proxy or from the user's certificate.
set -e -o pipefail
umask 077
secrets=/etc/reana/secrets

if [[ -n ${VOMSPROXY_FILE:-} ]]; then
    cat "$secrets/$VOMSPROXY_FILE" >"$X509_USER_PROXY"
    exit
fi

# voms-proxy-init refuses a key that others can read.
private=$(mktemp -d)
cat "$secrets/userkey.pem" >"$private/key.pem"
cat "$secrets/usercert.pem" >"$private/cert.pem"
base64 -d <<<"$VOMSPROXY_PASS" |
    voms-proxy-init --pwstdin --voms "${VONAME,,}" --key "$private/key.pem" --cert "$private/cert.pem" \
        --out "$X509_USER_PROXY"
