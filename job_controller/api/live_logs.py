"""A job's log, whole or piece by piece. A slow backend must not keep a client waiting."""

import codecs
import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar

from job_controller.api.models import OutputPiece
from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.logs import PREFIX, LogPart, read_part
from job_controller.core.repeats import RepeatLog
from job_controller.errors import ControllerError, TransientError

PIECE = 1024 * 1024
DEADLINE, PIECE_DEADLINE = 2.0, 10.0
MOST_AT_ONCE, MOST_PIECES_AT_ONCE = 16, 8
"""Well under the server's threads, so that readers of logs never hold up a poll."""

Value = TypeVar("Value")

logger = logging.getLogger(__name__)


class _Reads(Generic[Value]):
    """Clients that ask with one key at the same time share one read, which runs in the background."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._lock = threading.Lock()
        self._reads: dict[object, tuple[Future[Value], float]] = {}
        self._waiting = threading.Semaphore(most)

    def result(self, key: object, read: Callable[[], Value], seconds: float) -> Value:
        """Raises TimeoutError once the read has taken `seconds`."""
        with self._lock:
            if key not in self._reads and len(self._reads) < self._most:
                self._reads[key] = Future(), time.monotonic() + seconds
                threading.Thread(target=self._run, args=(key, read), name="live log", daemon=True).start()
            if key not in self._reads or not self._waiting.acquire(blocking=False):
                raise TransientError("Too many clients are reading output.")
            future, deadline = self._reads[key]
        try:
            return future.result(deadline - time.monotonic())
        finally:
            self._waiting.release()

    def _run(self, key: object, read: Callable[[], Value]) -> None:
        future, _ = self._reads[key]
        try:
            settle = partial(future.set_result, read())
        except Exception as error:
            settle = partial(future.set_exception, error)
        with self._lock:
            del self._reads[key]  # first, so that a client who asks again gets a new read
        settle()


class LiveLogs:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._texts = _Reads[str | None](MOST_AT_ONCE)
        self._pieces = _Reads[LogPart](MOST_PIECES_AT_ONCE)
        self._problems = RepeatLog(logger, "live logs")

    def text(self, job: Job) -> str:
        if job.state.is_final:
            return self._controller.log_text(job.id, live=False)
        with suppress(TransientError, TimeoutError):
            if (text := self._texts.result(job.id, partial(self._live_text, job), DEADLINE)) is not None:
                return text
        stored = self._controller.log_text(job.id, live=False)
        separator = "\n" if stored and not stored.endswith("\n") else ""
        return f"{stored}{separator}{PREFIX}The newest output cannot be read just now. Ask again.\n"

    def piece(self, job: Job, offset_text: str) -> OutputPiece:
        if not re.fullmatch(r"[0-9]{1,13}", offset_text):
            raise ControllerError("offset must be a number of bytes. Send 0, then each answer's next_offset.")
        offset = int(offset_text)
        data, size = self._part(job, offset)
        if 0 < size < offset:  # the log has started over, with another try
            offset = 0
            data, size = self._part(job, offset)
        ended = job.state.is_final and offset + len(data) >= size
        # A character that is cut in two is left for the next piece.
        text, used = codecs.utf_8_decode(data, "replace", ended)
        return OutputPiece(text=text, next_offset=offset + used, ended=ended)

    def _part(self, job: Job, offset: int) -> LogPart:
        if job.state.is_final:
            return read_part(self._controller.home.log_path(job.id), offset, PIECE)
        try:
            read = partial(self._controller.backend(job.spec.backend).read_log, job, offset, PIECE)
            return self._pieces.result(object(), read, PIECE_DEADLINE)
        except (ControllerError, OSError) as error:
            cause = str(error) or "The backend is slow to answer."
            raise TransientError(f"The output cannot be read just now. {cause} Ask again.") from error

    def _live_text(self, job: Job) -> str | None:
        try:
            return self._controller.log_text(job.id)
        except Exception as error:
            self._problems.failed(repr(error), trace=error)
            return None
