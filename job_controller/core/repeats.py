"""Work that is repeated. An error that repeats with it is logged once, with a count."""

import logging
import threading
from collections import Counter
from collections.abc import Callable

from job_controller.core.logs import printable
from job_controller.errors import ControllerError

_REMEMBERED = 100


class RepeatLog:
    def __init__(self, logger: logging.Logger, subject: str) -> None:
        self._logger = logger
        self.subject = subject
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def failed(self, message: str, *, trace: BaseException | None = None) -> None:
        message = printable(message)
        with self._lock:
            if len(self._counts) > _REMEMBERED:
                self._counts.clear()
            self._counts[message] += 1
            count = self._counts[message]
        if count == 1:
            self._logger.warning("%s: %s", self.subject, message, exc_info=trace)
        elif count in (100, 1000) or count % 10_000 == 0:
            self._logger.warning("%s: %s (%d times so far)", self.subject, message, count)

    def worked(self) -> None:
        with self._lock:
            total = self._counts.total()
            self._counts.clear()
        if total:
            self._logger.warning("%s: works again (failed tries: %d)", self.subject, total)


def keep_doing(work: Callable[[], None], log: RepeatLog, interval: float, until: threading.Event) -> None:
    """Now and then at each interval, in the background. No error ends it."""

    def run() -> None:
        while not until.is_set():
            try:
                work()
                log.worked()
            except Exception as error:
                if not until.is_set():
                    log.failed(str(error), trace=None if isinstance(error, ControllerError) else error)
            until.wait(interval)

    threading.Thread(target=run, name=log.subject, daemon=True).start()
