"""Empties the trash on the cluster in the background, and comes back for what would not go."""

import logging
import threading

from job_controller.backend import ControllerError
from job_controller_slurm.cluster import Cluster

FIRST_RETRY, LONGEST_RETRY = 1.0, 600.0
PATIENCE_AT_CLOSE = 3.0

logger = logging.getLogger(__name__)


class Janitor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._changed = threading.Condition()
        self._has_work = self._is_closing = False
        self._thread: threading.Thread | None = None

    def wake(self) -> None:
        with self._changed:
            self._has_work = True
            self._changed.notify()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="janitor", daemon=True)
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
        retry = FIRST_RETRY
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._has_work or self._is_closing, pause)
                if self._is_closing and not self._has_work:
                    return
                self._has_work = False
            words = self._sweep()
            pauses = [float(word) for word in words if word.isdigit()]
            if b"left" in words:
                pauses.append(retry)
            retry = min(retry * 2, LONGEST_RETRY) if b"left" in words else FIRST_RETRY
            pause = min(*pauses, threading.TIMEOUT_MAX) if pauses else None

    def _sweep(self) -> list[bytes]:
        try:
            layout = self._cluster.layout
            folders = (layout.trash, layout.expiring, layout.workspaces)
            return self._cluster.shell.call("empty the trash", "sweep", *folders, timeout=3600).split()
        except ControllerError as error:
            logger.debug("The trash stays for now. %s", error)
            return [b"left"]
