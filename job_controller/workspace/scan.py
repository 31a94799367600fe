"""What is in a workspace now."""

import errno
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from job_controller.errors import ControllerError, TransientError
from job_controller.workspace.paths import BOOKKEEPING, show
from job_controller_agent.files.walking import ABSENT, FOLDER, PASSING_ERRORS, kind_of, walk

_TICK_NS = 20_000_000
"""Within this, a folder may change again and keep its times."""


class Entry(NamedTuple):
    """One version of a path: two equal entries mean that it has not changed."""

    kind: str
    mode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0


def entry_of(status: os.stat_result) -> Entry:
    kind, mode = kind_of(status), status.st_mode & 0o777
    if kind == FOLDER:
        return Entry(kind, mode)  # its times only say that what is in it has changed
    own = (kind, mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    return tuple.__new__(Entry, own)  # three times as fast as Entry()


def entry_at(path: Path | bytes) -> Entry | None:
    with suppress(OSError, ValueError):
        return entry_of(os.lstat(path))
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
    unreadable: list[bytes] = []
    return dict(each_entry(workspace, unreadable, enters)), unreadable


def each_entry(
    workspace: str, unreadable: list[bytes], enters: Callable[[bytes], bool] | None = None
) -> Iterator[tuple[bytes, Entry]]:
    """As `scan`, without holding them all."""
    root = os.fsencode(workspace)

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
    return ((path, entry_of(status)) for path, status in found if path != BOOKKEEPING)


class QuietScanner:
    """For changes made on this machine while steps are observed, to whom an opened folder would be booked.

    It opens only the folders that have changed since it last did.
    """

    def __init__(self, workspace: str) -> None:
        self._root = os.fsencode(workspace) + b"/"
        self._listings: dict[bytes, tuple[tuple[int, int], dict[bytes, bool], list[bytes]]] = {}

    def folders(self) -> Iterator[bytes]:
        """Those that can be read, the workspace first."""
        waiting = [b""]
        while waiting:
            folder = waiting.pop()
            with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
                waiting += self._list(folder)
                yield folder

    def entries(self) -> dict[bytes, Entry]:
        paths = (path for folder in self.folders() for path in self._listings[folder][1])
        return {path: entry for path in paths if (entry := entry_at(self._root + path))}

    def _list(self, folder: bytes) -> list[bytes]:
        """Gives the folders in it."""
        status = os.stat(self._root + folder)
        stamp = (status.st_ino, status.st_ctime_ns)
        # Whole seconds mean a disk whose times are too coarse to go by.
        if folder not in self._listings or self._listings[folder][0] != stamp or not stamp[1] % 10**9:
            time.sleep(min(max(stamp[1] + _TICK_NS - time.time_ns(), 0), _TICK_NS) / 1e9)
            with os.scandir(self._root + folder) as found:
                paths = {os.path.join(folder, e.name): e.is_dir(follow_symlinks=False) for e in found}
            paths.pop(BOOKKEEPING, None)
            self._listings[folder] = (stamp, paths, [path for path in paths if paths[path]])
        return self._listings[folder][2]


quiet_scanner = lru_cache(4)(QuietScanner)
"""The backend and the run share one, so that neither opens what the other has."""
