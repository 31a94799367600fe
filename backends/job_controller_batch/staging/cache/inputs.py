"""Large inputs: from the cache if they are there, else uploaded by one controller while the others wait."""

import logging
import posixpath
import time
from collections.abc import Callable, Sequence

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import Backoff
from job_controller_agent.login.cache_inputs import LargeFile, add_files, place_files
from job_controller_batch.link.sessions import SLOWEST_DISK
from job_controller_batch.link.transport import LinkDown
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.store import Store

WAITING_FOR_LOCK = Backoff(0.05, 1)

logger = logging.getLogger(__name__)


class Delivery:
    """Brings some files to one workspace's incoming folder."""

    def __init__(
        self, store: Store, locks: Locks, incoming: str, upload: Callable[[Sequence[bytes]], None]
    ) -> None:
        self.added = False
        self._call = store.cluster.call_slowly
        self._locks = locks
        self._silences = locks.silences()
        layout = store.cluster.layout
        key = posixpath.relpath(incoming, layout.workspaces).partition("/")[0]
        self._places = (store.place, incoming, layout.jobs(key))
        self._upload = upload
        self._uploading = False
        self._missing: list[LargeFile] = []

    def run(self, files: Sequence[LargeFile], abandoned: Callable[[], bool]) -> None:
        self._missing = list(files)
        pauses = WAITING_FOR_LOCK.pauses()
        while self._missing:
            if abandoned():
                raise TransientError("The transfer was given up.")
            try:
                self._place(self._missing)
                if self._missing and not self._fetch_some():
                    time.sleep(next(pauses))
            except ControllerError as error:
                if self._uploading or isinstance(error, LinkDown):
                    raise
                logger.warning("Large inputs are uploaded without the cache. %s", error)
                if self._missing:
                    self._send(self._missing)

    def _fetch_some(self) -> bool:
        """False if others hold all the locks."""
        one_of_each = {file.entry: file for file in reversed(self._missing)}
        with self._locks.holding(one_of_each, self._silences) as hold:
            # The last holder may have finished between our look and our lock.
            if hold.names and (files := self._place([one_of_each[name] for name in hold.names])):
                self._send(files)
                self._call(_seconds(files), add_files, *self._places, files, hold.holder)
                self.added = True
            return bool(hold.names)

    def _place(self, files: Sequence[LargeFile]) -> list[LargeFile]:
        """Returns those that the cache lacks."""
        answers = self._call(_seconds(files), place_files, *self._places, files)
        is_placed = dict(zip(files, answers, strict=True))
        self._missing = [file for file in self._missing if not is_placed.get(file)]
        return [file for file in files if not is_placed[file]]

    def _send(self, files: Sequence[LargeFile]) -> None:
        self._uploading = True
        self._upload([file.path for file in files])
        self._uploading = False
        sent = set(files)
        self._missing = [file for file in self._missing if file not in sent]


def _seconds(files: Sequence[LargeFile]) -> float:
    return sum(file.size for file in files) / SLOWEST_DISK
