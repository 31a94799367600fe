"""Data that is on the cluster already."""

import errno
import os
import stat
import subprocess
import time
from contextlib import suppress
from typing import Dict, FrozenSet, List, Tuple

from job_controller_agent.files import records
from job_controller_agent.files.walking import ABSENT, change_times
from job_controller_agent.login.calls import Refusal, operation

# A step's shell decides what a pattern means, so bash does here too.
_GLOB = ("bash", "--norc", "-O", "globstar", "-O", "nullglob", "-c", 'IFS=; printf "%s\\0" $0')


@operation("list files")
def list_files(pattern: str, own_root: str, seconds: float, *, deep: bool, limit: int) -> Dict[str, str]:
    """As `Backend.list_files`, but it stops at one more than `limit`.

    A deep listing leaves out `own_root`, which changes with every step.
    """
    deadline = time.monotonic() + seconds
    found: Dict[str, str] = {}
    too_slow = Refusal(f"Listing {pattern} takes longer than command_timeout. Narrow it, or raise that.")
    try:
        matches = [pattern] if os.path.exists(pattern) else _matches(pattern, seconds)
    except subprocess.TimeoutExpired:
        raise too_slow from None
    waiting: List[Tuple[str, FrozenSet[Tuple[int, int]]]] = [(path, frozenset()) for path in matches]
    while waiting and len(found) <= limit:
        if time.monotonic() > deadline:
            raise too_slow
        path, above = waiting.pop()
        try:
            status = _status(path)
            identity = (status.st_dev, status.st_ino)
            if not stat.S_ISDIR(status.st_mode):
                found[path] = f"{status.st_size} {in_seconds(status.st_mtime_ns)}"
            elif not deep:
                found[path] = ""
            elif path != own_root and identity not in above:
                within = above | {identity}
                waiting += [(os.path.join(path, name), within) for name in os.listdir(path)]
        except OSError as error:
            # A step cannot read those either.
            if error.errno not in (*ABSENT, errno.EACCES):
                raise Refusal(f"{path}: {error.strerror}. Check that, or narrow {pattern}.") from error
    return found


@operation("look at an image")
def image_facts(path: str, seconds: float) -> Tuple[int, int, float]:
    """Its size and mtime, and for a folder the seconds since anything in it changed."""
    if not os.path.exists(path):
        raise Refusal(f"The login node has no {path}. If it is as it was, use --keep.")
    status, newest, deadline = os.stat(path), 0.0, time.monotonic() + seconds
    for changed in change_times(path) if os.path.isdir(path) else ():
        newest = max(newest, changed)
        if time.monotonic() > deadline:
            raise Refusal(f"Listing {path} takes longer than command_timeout. Raise that, or use a SIF file.")
    return status.st_size, status.st_mtime_ns, time.time() - newest


@operation("look for files")
def existing(paths: List[bytes]) -> List[bytes]:
    return [path for path in paths if os.path.exists(path)]


def in_seconds(time_ns: int) -> str:
    """As `find` and `stat` print a time."""
    return "{}.{:09}".format(*divmod(time_ns, 10**9))


def _matches(pattern: str, seconds: float) -> List[str]:
    printed = subprocess.check_output([*_GLOB, pattern], stdin=subprocess.DEVNULL, timeout=seconds)
    return [os.fsdecode(path) for path in records.split(printed) if path]


def _status(path: str) -> os.stat_result:
    """Of what a link leads to, or of the link if it leads nowhere."""
    with suppress(FileNotFoundError):
        return os.stat(path)
    return os.lstat(path)
