"""Empties the trash on the cluster in the background, and comes back for what would not go."""

import logging
import threading

from job_controller.backend import ControllerError
from job_controller.toolkit import Backoff
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.jobs import Swept, sweep

RETRY = Backoff(1, 600, factor=2)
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
            return sweep(self._cluster.shell, self._cluster.layout)
        except ControllerError as error:
            logger.debug("The trash stays for now. %s", error)
        except Exception:
            logger.exception("The trash stays for now.")
        return Swept(has_left_some=True, seconds_until_due=[])
