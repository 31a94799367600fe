# shellcheck shell=sh
# On a node that does not see remote_root: the first thing that runs, in the folder to which the inputs were carried.
# shellcheck disable=SC2154 # steps/carrying.py puts _scheduler and the job's facts in front

# The job's end puts this file in the place of its secrets. A later start must leave the results as they are.
for file in step-*.tar; do
    read -r line <"$file"
    case $line in _scheduler=*) echo 'job-controller: the job has ended once, and its secrets are gone' >&2 && exit 1 ;; esac
done

umask 077
export PATH
[ -d tools ] || exec bash "$PWD/wrapper" "$PWD" 1
# This is the pool's container, which may have no bash and no Python. A pool may give it the node's PATH.
case :$PATH: in *:/bin:* | *:/usr/bin:*) ;; *) PATH=$PATH:/usr/local/bin:/usr/bin:/bin ;; esac
[ "${LC_ALL-}" ] || export LC_ALL=C JOB_CONTROLLER_SET_ASIDE='unset LC_ALL'
[ "${HOME-}" ] || export HOME=~
exec "$PWD/tools/bin/python3" -I -S "$PWD/agent.py" node.carried "$_scheduler" "$PWD" 1 0 '' '' '' '' "$@"
