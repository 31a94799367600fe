"""Logs an error that repeats once, with a count."""

import logging
import threading
from collections import Counter

from job_controller.core.logs import printable

_REMEMBERED = 100


class RepeatLog:
    def __init__(self, logger: logging.Logger, subject: str) -> None:
        self._logger = logger
        self._subject = subject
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
            self._logger.warning("%s: %s", self._subject, message, exc_info=trace)
        elif count in (100, 1000) or count % 10_000 == 0:
            self._logger.warning("%s: %s (%d times so far)", self._subject, message, count)

    def worked(self) -> None:
        with self._lock:
            total = self._counts.total()
            self._counts.clear()
        if total:
            self._logger.warning("%s: works again (failed tries: %d)", self._subject, total)
