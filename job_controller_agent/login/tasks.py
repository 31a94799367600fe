"""Tasks that fill the cache. Each is a process that holds a lock, and that a break of the link spares."""

import itertools
import os
import select
import signal
import subprocess
import time
from contextlib import suppress
from typing import Callable, NamedTuple, Tuple

from job_controller_agent.files.disks import first_line, read_file, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.cache import USING, Place, beat, lock_state, opened, unlock
from job_controller_agent.login.calls import as_text, operation

Work = Callable[[str, str], None]
"""Takes a folder in the cache and one on a local disk, which are removed afterwards."""


class Task(NamedTuple):
    """It is killed when its lock is lost, when nobody has asked for a `lease`, and at the `timeout`."""

    holder: str
    lock: str
    tick: float
    lease: float
    timeout: float


@operation(USING)
def follow(cache: Place, name: str, holder: str) -> Tuple[str, str, str]:
    """Says that the task is still wanted. Returns the lock's state, its `doing`, and `holder`'s errors."""
    root = opened(cache)
    state, errors = lock_state(root, name), b""
    held = f"{root}/locks/{name}/{state.rpartition(' ')[0]}"
    if state:
        with suppress(OSError):
            write_file(f"{held}/wanted", f"{os.urandom(6).hex()}\n")
    if not state.startswith(f"{holder} "):
        errors = read_file(f"{root}/work/{holder}.failed")
        unlink(f"{root}/work/{holder}.failed")
    return state, first_line(f"{held}/doing"), as_text(errors)


def start(cache: Place, task: Task, work: Work) -> None:
    def detach() -> None:
        os.setsid()
        for descriptor in (0, 1):
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
        os.closerange(3, 1024)
        _in_child(lambda: _supervise(cache, task, work))

    opened(cache)
    os.waitpid(_in_child(detach), 0)


def _in_child(work: Callable[[], None]) -> int:
    child = os.fork()
    if child:
        return child
    status = 1
    try:
        work()
        status = 0
    except subprocess.CalledProcessError as error:
        status = error.returncode if error.returncode > 0 else 128 - error.returncode
    except Exception as error:
        os.write(2, os.fsencode(f"{error}\n"))
    finally:
        os._exit(status)


def _supervise(cache: Place, task: Task, work: Work) -> None:
    folder, own = f"{cache.folder}/work/{task.holder}", f"{cache.folder}/locks/{task.lock}/{task.holder}"
    # Unpacking needs a local disk, so this is not in the cache.
    disks = filter(None, map(os.environ.get, ("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "TMPDIR")))
    scratch = f"{next(disks, '/tmp')}/pull-{os.urandom(6).hex()}"

    def run() -> None:
        os.setpgid(0, 0)
        os.dup2(os.open(f"{folder}/errors", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666), 2)
        os.mkdir(scratch, 0o700)
        work(folder, scratch)

    try:
        os.mkdir(folder)
        ended, alive = os.pipe()
        child = _in_child(run)
        os.close(alive)
        is_wanted, complaint = _watch(cache, task, ended)
        with suppress(OSError):
            os.killpg(child, signal.SIGKILL)
        status = os.waitpid(child, 0)[1]
        if status and is_wanted and os.path.isdir(own):
            code = status >> 8 or 128 + status % 128
            errors = read_file(f"{folder}/errors")[-3000:]
            write_file(f"{folder}.failed", errors + f"\n{complaint}\nexit code {code}\n".encode())
    finally:
        unlock(cache, task.holder, [task.lock])
        remove_tree(folder)
        remove_tree(scratch)


def _watch(cache: Place, task: Task, ended: int) -> Tuple[bool, str]:
    """Beats until the task ends, or has to. Returns whether it is still wanted, and what to tell of it."""
    began = asked = time.monotonic()
    seen, counts = "", itertools.count(1)
    while not select.select([ended], [], [], task.tick)[0]:
        wanted = first_line(f"{cache.folder}/locks/{task.lock}/{task.holder}/wanted")
        if wanted != seen:
            seen, asked = wanted, time.monotonic()
        if time.monotonic() - began > task.timeout:
            return True, f"it took longer than cache.pull_timeout, {task.timeout:g} s"
        is_forgotten = time.monotonic() - asked > task.lease + 1
        if is_forgotten or not beat(cache, task.holder, next(counts), [task.lock]):
            return False, ""
    return True, ""
