"""What is in a workspace now."""

import errno
import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from job_controller.errors import ControllerError, TransientError
from job_controller.workspace.paths import BOOKKEEPING, show
from job_controller_agent.files.walking import ABSENT, FOLDER, PASSING_ERRORS, kind_of, walk


class Entry(NamedTuple):
    """One version of a path: two equal entries mean that it has not changed."""

    kind: str
    mode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0


def entry_of(status: os.stat_result) -> Entry:
    kind = kind_of(status)
    if kind == FOLDER:
        return Entry(kind, status.st_mode & 0o777)  # its times only say that what is in it has changed
    return Entry(
        kind, status.st_mode & 0o777, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )


def entry_at(path: Path | bytes) -> Entry | None:
    try:
        return entry_of(os.lstat(path))
    except (OSError, ValueError):
        return None


def staged_mode(kind: str, mode: int) -> int:
    """The mode of a staged copy, which its owner must be able to read."""
    return mode | (0o500 if kind == FOLDER else 0o400)


def is_same_time(one: int, other: int) -> bool:
    """On two disks, of which one may keep only whole seconds, as Lustre does."""
    tick = 1000 if one % 10**9 and other % 10**9 else 10**9
    return one // tick == other // tick


def scan(
    workspace: str, enters: Callable[[bytes], bool] | None = None
) -> tuple[dict[bytes, Entry], list[bytes]]:
    """Everything but our own bookkeeping, and the folders that could not be read."""
    root = os.fsencode(workspace)
    unreadable = []

    def on_error(folder: bytes, error: OSError) -> None:
        message = f"Cannot read {show(os.path.join(root, folder))}: {error.strerror}."
        if error.errno in PASSING_ERRORS:
            raise TransientError(message) from error
        if not folder or error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise ControllerError(message) from error
        if error.errno not in ABSENT:
            unreadable.append(folder)

    found = walk(
        root, enter=lambda folder: folder != BOOKKEEPING and (not enters or enters(folder)), on_error=on_error
    )
    return {path: entry_of(status) for path, status in found if path != BOOKKEEPING}, unreadable
