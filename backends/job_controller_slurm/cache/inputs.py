"""Large inputs: from the cache if they are there, else uploaded by one controller while the others wait."""

import logging
import posixpath
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from job_controller.backend import ControllerError, TransientError
from job_controller_slurm.cache.layout import CacheLayout
from job_controller_slurm.cache.locks import Locks
from job_controller_slurm.cache.store import Store
from job_controller_slurm.remote.transport import LinkDown

FIRST_PAUSE, LONGEST_PAUSE = 0.05, 1.0

logger = logging.getLogger(__name__)


class LargeFile(NamedTuple):
    path: bytes
    """Relative to the workspace."""
    size: int
    mode: int
    sha256: str


class Delivery:
    """Brings some files to one workspace's incoming folder."""

    def __init__(
        self, store: Store, locks: Locks, incoming: str, upload: Callable[[Sequence[bytes]], None]
    ) -> None:
        self.added = False
        self._store = store
        self._locks = locks
        self._silences = locks.silences()
        layout = store.cluster.layout
        key = posixpath.relpath(incoming, layout.workspaces).partition("/")[0]
        self._folders = (incoming, layout.jobs(key))
        self._upload = upload
        self._uploading = False
        self._missing: list[LargeFile] = []

    def run(self, files: Sequence[LargeFile], abandoned: Callable[[], bool]) -> None:
        self._missing = list(files)
        pause = FIRST_PAUSE
        while self._missing:
            if abandoned():
                raise TransientError("The transfer was given up.")
            try:
                self._place(self._missing)
                if self._missing and not self._fetch_some():
                    time.sleep(pause)
                    pause = min(1.5 * pause, LONGEST_PAUSE)
            except ControllerError as error:
                if self._uploading or isinstance(error, LinkDown):
                    raise
                logger.warning("Large inputs are uploaded without the cache. %s", error)
                if self._missing:
                    self._send(self._missing)

    def _fetch_some(self) -> bool:
        """False if others hold all the locks."""
        one_of_each = {CacheLayout.file(file.sha256): file for file in reversed(self._missing)}
        with self._locks.holding(one_of_each, self._silences) as hold:
            # The last holder may have finished between our look and our lock.
            if hold.names and (files := self._place([one_of_each[name] for name in hold.names])):
                self._send(files)
                self._call("cache_add_files", files, hold.holder)
                self.added = True
            return bool(hold.names)

    def _place(self, files: Sequence[LargeFile]) -> list[LargeFile]:
        """Returns those that the cache lacks."""
        digits = self._call("cache_place_files", files).decode()
        answers = dict(zip(files, digits, strict=True))
        self._missing = [file for file in self._missing if answers.get(file) != "1"]
        return [file for file in files if answers[file] != "1"]

    def _send(self, files: Sequence[LargeFile]) -> None:
        self._uploading = True
        self._upload([file.path for file in files])
        self._uploading = False
        sent = set(files)
        self._missing = [file for file in self._missing if file not in sent]

    def _call(self, function: str, files: Sequence[LargeFile], *arguments: str) -> bytes:
        records = b"".join(
            b"%s %o %s\0" % (CacheLayout.file(file.sha256).encode(), file.mode & 0o7777, file.path)
            for file in files
        )
        size = sum(file.size for file in files)
        return self._store.call(function, *self._folders, *arguments, data=records, size=size)
