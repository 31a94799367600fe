# shellcheck shell=bash
# Writes $RUCIO_CONFIG from the image's template, and puts CERN's certificates beside it.
set -e

if [[ $VONAME == atlas ]]; then
    server=voatlasrucio-server-prod authenticator=voatlasrucio-auth-prod
else
    server=$VONAME-rucio authenticator=$VONAME-rucio-auth
fi

export RUCIO_CFG_ACCOUNT=$RUCIO_USERNAME RUCIO_CFG_CLIENT_VO=$VONAME
export RUCIO_CFG_RUCIO_HOST=${RUCIO_RUCIO_HOST:-https://$server.cern.ch}
export RUCIO_CFG_AUTH_HOST=${RUCIO_AUTH_HOST:-https://$authenticator.cern.ch}
j2 /opt/user/rucio.cfg.j2 >"$RUCIO_CONFIG"
cp /etc/pki/tls/certs/CERN-bundle.pem "${RUCIO_CONFIG%/*}/"
