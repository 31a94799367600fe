"""Frees space in `remote_root`: at once when it is full, and otherwise in the background."""

import logging
import re
import threading
from collections.abc import Sequence

from job_controller.backend import ControllerError, Job, TransientError
from job_controller.toolkit import Backoff
from job_controller_agent.login.mirror import discard_incoming
from job_controller_agent.login.trash import RoomTaken, Swept, Usage, make_room, measure_room, sweep
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import RemoteFailure

FOLDERS_SHOWN = 3
RETRY = Backoff(1, 600, factor=2)
PATIENCE_AT_CLOSE = 3.0

_FULL = re.compile("No space left|Disk quota exceeded")

logger = logging.getLogger(__name__)


class DiskSpace:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._retried: dict[str, set[str]] = {}
        """For each workspace's key, the jobs that have had their second try."""
        self._changed = threading.Condition()
        self._has_work = self._is_closing = False
        self._thread: threading.Thread | None = None

    def make_or_explain(self, key: str, jobs: Sequence[Job], error: ControllerError) -> str:
        """Raises TransientError once room has been made. If the jobs still do not fit, says what holds it."""
        if not (isinstance(error, RemoteFailure) and _FULL.search(str(error))):
            return str(error)
        layout = self._cluster.layout
        waiting = {job.id for job in jobs}
        try:
            if not waiting & self._retried.pop(key, set()):
                self._cluster.call(make_room, layout.folders)
                self._retried[key] = waiting
                raise TransientError(f"{error} Failed jobs' folders were removed to make room.") from error
            taken = self._cluster.call(measure_room, layout.folders)
            # The part of an upload that did fit would keep the disk full for all other workspaces.
            self._cluster.call(discard_incoming, layout.incoming(key))
        except RemoteFailure as failure:
            logger.info("No room was made. %s", failure)
            return str(error)
        return f"{error} {describe(taken)}"

    def sweep_soon(self) -> None:
        """Empties the trash in the background, and comes back for what would not go."""
        with self._changed:
            self._has_work = True
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="trash", daemon=True)
                self._thread.start()

    def close(self) -> None:
        """A sweep that has begun goes on without the link, and any later controller does the rest."""
        with self._changed:
            self._is_closing = True
            self._changed.notify()
        if self._thread:
            self._thread.join(PATIENCE_AT_CLOSE)

    def _run(self) -> None:
        pause: float | None = None
        failures = 0
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_work or self._is_closing, pause)
                if self._is_closing and not self._has_work:
                    return
                self._has_work = False
            swept = self._sweep()
            failures = failures + 1 if swept.has_left_some else 0
            pauses = [*swept.seconds_until_due, *([RETRY.pause(failures)] if failures else [])]
            pause = min(*pauses, threading.TIMEOUT_MAX) if pauses else None

    def _sweep(self) -> Swept:
        try:
            return self._cluster.call(sweep, self._cluster.layout.folders)
        except ControllerError as error:
            logger.debug("The trash stays for now. %s", error)
        except Exception:
            logger.exception("The trash stays for now.")
        return Swept(has_left_some=True, seconds_until_due=[])


def describe(taken: RoomTaken) -> str:
    text = f"Of remote_root, most is in: {_listed(taken.folders[:FOLDERS_SHOWN]) or 'not known'}."
    if taken.files:
        text += f" The largest files are: {_listed(taken.files)}."
    return (
        f"{text} A mirror holds all of its workspace, so delete there what steps do not need. "
        "`job-controller gc` and `job-controller cache prune` free the rest."
    )


def _listed(usages: Sequence[Usage]) -> str:
    return ", ".join(f"{path} ({size / 2**20:,.1f} MiB)" for size, path in usages)
