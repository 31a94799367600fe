"""Scans a workspace in which steps are being observed, to whom each folder that is opened would be booked."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache

from job_controller.workspace.paths import BOOKKEEPING
from job_controller.workspace.scan import Entry, entry_at

_TICK_NS = 20_000_000
"""Within this, a folder may change again and keep its times."""


class QuietScanner:
    """Opens only the folders that have changed since it last did. It is for changes made on this machine."""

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
