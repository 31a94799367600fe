"""Reads of a running step's log, which must not keep a client waiting for a slow backend."""

import logging
import threading
import time
from dataclasses import dataclass, field

from job_controller.core.controller import Controller
from job_controller.core.logs import PREFIX
from job_controller.core.repeats import RepeatLog

DEADLINE = 2.0
MOST_AT_ONCE = 16
"""Well under the server's threads, so that readers of logs never hold up a poll."""

logger = logging.getLogger(__name__)


@dataclass
class _Read:
    deadline: float
    done: threading.Event = field(default_factory=threading.Event)
    text: str | None = None


class LiveLogs:
    """Clients that ask for one job's log at the same time share one read."""

    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._lock = threading.Lock()
        self._reads: dict[str, _Read] = {}
        self._waiting = threading.Semaphore(MOST_AT_ONCE)
        self._problems = RepeatLog(logger, "live logs")

    def text(self, job_id: str) -> str:
        if self._controller.job(job_id).state.is_final:
            return self._controller.log_text(job_id, live=False)
        if (text := self._live_text(job_id)) is not None:
            return text
        stored = self._controller.log_text(job_id, live=False)
        separator = "\n" if stored and not stored.endswith("\n") else ""
        return f"{stored}{separator}{PREFIX}The newest output cannot be read just now. Ask again.\n"

    def _live_text(self, job_id: str) -> str | None:
        with self._lock:
            if job_id not in self._reads:
                if len(self._reads) >= MOST_AT_ONCE:
                    return None
                self._reads[job_id] = _Read(time.monotonic() + DEADLINE)
                threading.Thread(target=self._read, args=(job_id,), name="live log", daemon=True).start()
            read = self._reads[job_id]
        if self._waiting.acquire(blocking=False):
            read.done.wait(max(0, read.deadline - time.monotonic()))
            self._waiting.release()
        return read.text

    def _read(self, job_id: str) -> None:
        read = self._reads[job_id]
        try:
            read.text = self._controller.log_text(job_id)
        except Exception as error:
            self._problems.failed(repr(error), trace=error)
        finally:
            with self._lock:
                del self._reads[job_id]
            read.done.set()
