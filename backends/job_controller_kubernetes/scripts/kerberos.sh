# shellcheck shell=bash
# Gets a ticket from the keytab. Arguments: the realm, and "once" or "renew".

log_in() {
    kinit -k -t "/etc/reana/secrets/$CERN_KEYTAB" "$CERN_USER@$1"
}

if [[ $2 == once ]]; then
    log_in "$1"
    exit
fi

# A new ticket, unlike a renewed one, has no limit on how long a step may run.
trap 'exit 0' TERM
pause=21600
while true; do
    sleep "$pause" &
    wait "$!"
    if log_in "$1"; then pause=21600; else pause=300; fi
done
