#!/usr/bin/env bash
# tether.sh FD COMMAND...: runs the command, and ends the whole process group if FD reaches its end first.
# An rsync that outlived its controller would write into the folders of the next one.
lifeline=$1
shift
{
  read -r -u "$lifeline"
  kill -TERM -- "-$$"
} </dev/null >/dev/null 2>&1 &
watcher=$!
disown
# Stay until the command has gone, so that whoever waits for this script has waited for the command.
trap : TERM
"$@"
status=$?
kill -KILL "$watcher" 2>/dev/null
exit "$status"
