# shellcheck shell=sh
# On a node that does not see remote_root: the first thing that runs, in the folder to which the inputs were carried.
# It may be in any image. It lays out a remote_root of one job, so that the wrapper can work as on a shared disk.

umask 077
if [ -d tools ]; then
  # A pool may give the container its node's PATH.
  case :$PATH: in *:/bin:* | *:/usr/bin:*) ;; *) PATH=$PATH:/usr/local/bin:/usr/bin:/bin ;; esac
  PATH=$PWD/tools/bin:$PATH
fi
export PATH
# The scheduler would hold a job that leaves no such outputs, and hide why it failed.
: >results.tar
mkdir -p signals node/mirror && tar -xf step-*.tar -C node --no-same-owner || exit 66
# Of two records, the later counts.
printf '%s\000' "workspace_folder=$PWD/node" "signals=$PWD/signals" nodes= end= >>spec
exec bash "$PWD/wrapper" "$PWD" 1
