#!/usr/bin/env bash
# remote_shell.sh MARKER SSH...: rsync's remote shell. It drops what login scripts print before the marker,
# which rsync would take for a broken protocol.
set -o pipefail
marker=$1
shift
"$@" | {
  while LC_ALL=C IFS= read -r line; do
    [[ $line == *"$marker" ]] && exec cat
  done
}
