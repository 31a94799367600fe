"""Starts a step's command, wherever that runs, and keeps its output."""

import fcntl
import os
from contextlib import suppress
from shlex import quote
from typing import Callable, List, NoReturn, Optional

from job_controller_agent.files.disks import read_file
from job_controller_agent.files.masking import Masker
from job_controller_agent.node.processes import LAUNCHER
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import Step
from job_controller_agent.node.supervisor import CANNOT_START, Ending, supervise

IN_CONTAINER = "/.job-controller"
BEGIN_MARKER = "job-controller: the step begins"
_SET_PIPE_SIZE = 1031

# The first thing that runs in the container. It prints the marker on the runtime's standard error, to which
# the step itself has no descriptor, and so tells a step that failed from one that never began. Its input is
# the secrets. Its arguments are the folder to start in, how the step's files begin, and perhaps a lent file:
# a runtime that cannot make a bind read-only may only warn, and a write would then reach the mirror.
#
# In a container it stays as the command's parent. The runtime repeats each signal to it, and takes the image
# away when it ends, so after a SIGTERM it waits for the container's other processes.
_SCRIPT = f"""
exec 3>&2 2>&1
case $2 in {IN_CONTAINER}/*) unset APPTAINER_BIND SINGULARITY_BIND ;; esac
umask 022
. "$2"environment
_secrets=
while IFS= read -r _line; do _secrets="$_secrets$_line
"; done
eval "$_secrets"
exec </dev/null
[ -d "$1" ] && cd "$1" || cd "$REANA_WORKSPACE"
unset OLDPWD
[ $# -lt 3 ] || ! (true >>"$3") 2>/dev/null ||
  {{ echo "the runtime makes no read-only binds. Drop the setting read_only." >&3; exit 1; }}
echo "{BEGIN_MARKER}" >&3 || exit
exec 3>&-
_shell=sh
command -v bash >/dev/null && _shell=bash
case $2 in {IN_CONTAINER}/*) ;; *) exec "$_shell" "$2"command ;; esac
exec 2>/dev/null
printf {LAUNCHER} >/proc/self/comm
_stopped=
trap _stopped=yes TERM INT
trap : USR1 USR2 HUP XCPU QUIT
(exec "$_shell" "$2"command 2>&1)
_code=$?
while [ -n "$_stopped" ]; do
  _stopped=
  for _process in /proc/[0-9]*; do
    case ${{_process#/proc/}} in $$ | "$PPID") continue ;; esac
    [ "$_process/root$2command" -ef "$2command" ] && sleep 0.2 && _stopped=yes && break
  done
done
exit "$_code"
"""


def launch_words(start_in: str, files: str, lent: str = "", first: str = "") -> List[str]:
    """For a shell. `first` is more shell text."""
    return ["-c", first + _SCRIPT, "launch", start_in, files, *filter(None, [lent])]


def has_begun(ending: Ending) -> bool:
    return BEGIN_MARKER in ending.errors


def complaint_of(errors: str) -> str:
    """The lines that name the failure. A usage text may follow them."""
    lines = errors.replace(CANNOT_START, "").splitlines()
    named = [line for line in lines if "FATAL" in line or "ERROR" in line or line.startswith("Error")]
    return "\n".join(named[:3] or lines[-3:])


class Log:
    """It goes on taking output when the disk is full, so that the step gets no SIGPIPE."""

    def __init__(self, step: Step, echoes: bool = False) -> None:
        self.size, self.complaint = 0, ""
        self._path, self._echoes = f"{step.try_folder}/log", echoes
        self._masker = Masker(map(os.fsencode, step.secrets.values()))
        self._descriptor: Optional[int] = None

    def write(self, data: bytes) -> None:
        self._put(self._masker.feed(data))

    def close(self) -> None:
        self._put(self._masker.finish())
        try:
            if self._descriptor is not None:
                os.close(self._descriptor)
        except OSError as error:
            self.complaint = str(error.strerror)

    def _put(self, data: bytes) -> None:
        if self._echoes:
            with suppress(OSError), open(1, "wb", closefd=False) as stdout:
                stdout.write(data)
        try:
            while data and not self.complaint:
                if self._descriptor is None:
                    self._descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
                written = os.write(self._descriptor, data)
                self.size, data = self.size + written, data[written:]
        except OSError as error:
            self.complaint = str(error.strerror)


def launch(step: Step, log: Optional[Log], start: Callable[[], NoReturn]) -> Ending:
    """`start` becomes the shell that has the `launch_words`. With no log, it shares our output."""
    if step.job.stop.is_set:
        return Ending(1)
    secrets = read_file(f"{step.folder}/secrets/environment")
    for name, value in step.secrets.items():
        secrets += os.fsencode(f"export {name}={quote(value)}\n")
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        if len(secrets) > 4096:
            fcntl.fcntl(writer, _SET_PIPE_SIZE, len(secrets))
        pipe.write(secrets)
    ending = supervise(start, step.job.stop, log.write if log else None, reader)
    os.close(reader)
    if ending.left_running:
        step.notes.append(ending.note)
    return ending


def unkillable(ending: Ending) -> str:
    names = " ".join(ending.unkillable[:20])
    problem = f"Some of its processes on {HOST} cannot be killed, so its files may be unfinished"
    return names and f"{problem}: {names}."
