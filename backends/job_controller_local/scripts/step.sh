#!/bin/bash
# The first thing that runs in a step's container, or on the host: step.sh INPUT START WORKDIR
#
# Secrets come on standard input and other variables from a file, since command lines are public and Apptainer
# evaluates the values it is given.
exec 2>&1
read -r _job_controller_umask <"$1/umask" && umask "$_job_controller_umask" || exit
{ [[ -n $2 ]] && cd -- "$2" 2>/dev/null; } || cd -- "$3" || exit
unset OLDPWD
set -- "$1" "$BASH"
_job_controller_export() {
    while LC_ALL=C IFS= read -r -d '' _job_controller_variable; do
        export "${_job_controller_variable?}"
    done
}
_job_controller_export
_job_controller_export <"$1/environment"
exec "$2" "$1/command" </dev/null
