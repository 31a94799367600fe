#!/usr/bin/env bash
# remote_shell.sh MARKER SSH...: rsync's remote shell. It drops what login scripts print before the marker,
# which rsync would take for a broken protocol.
marker=$1
shift
# On a standing login, a session that the server refuses has read nothing yet, and another may be free soon.
tries=1
[[ $* != *' -oProxyCommand=touch '* ]] || tries=8
while :; do
  "$@" | {
    while LC_ALL=C IFS= read -r line; do
      [[ $line == *"$marker" ]] && exec cat
    done
    exit 99
  }
  statuses=("${PIPESTATUS[@]}")
  [[ ${statuses[*]} == '255 99' ]] && ((--tries)) || exit $((statuses[0] ? statuses[0] : statuses[1]))
  sleep 0.5
done
