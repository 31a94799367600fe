# shellcheck shell=bash
# run-on.sh MACHINE USER TEXT: for the server's root, to run bash text on a client.
set -eu
name=$1 user=$2 text=$3
holder=$(<"/run/$name.pid")
read -r first_process <"/proc/$holder/task/$holder/children" || [[ $first_process ]]
exec nsenter --target "$first_process" --mount --uts --ipc --pid --net \
    setpriv --reuid "$user" --regid "$user" --init-groups --reset-env bash --norc -c "$text"
