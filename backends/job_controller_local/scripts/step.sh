#!/bin/bash
# The first thing that runs in a step's container, or on the host: step.sh INPUT START WORKDIR
#
# Variables come from a file, since command lines are public and Apptainer evaluates the values it is given.
exec 2>&1
umask 022
{ [[ -n $2 ]] && cd -- "$2" 2>/dev/null; } || cd -- "$3" || exit
unset OLDPWD
set -- "$1" "$BASH"
while LC_ALL=C IFS= read -r -d '' _job_controller_variable; do
    export "${_job_controller_variable?}"
done <"$1/environment"
exec "$2" "$1/command"
