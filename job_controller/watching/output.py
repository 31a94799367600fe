"""Reads a job's output from outside its controller, while it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property

from job_controller.backend import Backend
from job_controller.config.file import Config
from job_controller.core.backoff import Backoff
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.logs import LogPart, read_part
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.errors import ControllerError, TransientError, os_errors_as
from job_controller.set_up import Inspector
from job_controller.watching.detached import detached_backend

PIECE = 1024 * 1024
POLLING = Backoff(0.2, 2.0)
_NOBODY = "No `run` or `serve` is looking after this job"
_CURE = "Start `serve` again, or `run --resume`."
_HANDED_OVER = (State.PENDING, State.RUNNING, State.STOPPING)


class Output:
    def __init__(self, config: Config, found: Found, tell: Callable[[str], None]) -> None:
        self.job = found.job
        """As it was just before the last read."""
        self._config = config
        self._home = found.home
        self._tell = tell
        self._held = ExitStack()
        self._journal = self._held.enter_context(closing(Journal(found.home.folder)))

    def close(self) -> None:
        self._held.close()

    def pieces(self, *, follow: bool) -> Iterator[bytes]:
        """What there is now, or with `follow` all until the job ends."""
        offset, empty_reads = 0, 0
        while True:
            before, self.job = self.job, self._journal.job(self.job.id)
            if is_unattended := self._is_unattended():
                self._tell(f"{_NOBODY}, so its state is the last that was seen. {_CURE}")
            try:
                # Before the read, which then gets the last of the output.
                dead_end = self._dead_end() if follow and is_unattended else ""
                data, size = self._read(self.job, offset)
            except ControllerError as error:
                # A job's folder on the cluster goes once the job has ended.
                if not self.job.state.is_final and self._journal.job(self.job.id).state.is_final:
                    continue
                if not (follow and isinstance(error, TransientError)):
                    raise
                self._tell(f"The output cannot be read just now. {error}")
                data, size, dead_end = b"", 0, ""
            is_new_try = before.times.get("submitting") != self.job.times.get("submitting")
            if 0 < size < offset or (offset and is_new_try):
                self._tell("The log has started over, as it does when a job is tried again.")
                offset = 0
                continue
            if data:
                yield data
            offset += len(data)
            if data and offset < size:
                continue
            if self.job.state.is_final or not follow:
                return
            if dead_end and self._is_unattended():
                raise ControllerError(f"{dead_end} {_CURE}")
            if self.job.reason and self.job.state.status == "queued":
                self._tell(f"The job is queued. {self.job.reason}")
            empty_reads = 0 if data else empty_reads + 1
            time.sleep(POLLING.pause(empty_reads + 1))

    def _is_unattended(self) -> bool:
        # In this order: a controller may have ended the job, and left, since the last look.
        return not self._home.is_claimed() and not self._journal.job(self.job.id).state.is_final

    def _dead_end(self) -> str:
        """Why there is nothing to wait for until the job has a controller again, if that is so."""
        if self.job.state in (State.ACCEPTED, State.SUBMITTING):
            return "The job was not submitted yet, and needs a controller for that."
        if self.job.state in _HANDED_OVER:
            if not isinstance(backend := self._detached, Inspector):
                return "Without a controller, this backend cannot tell when the job ends."
            if not backend.has_ended(self.job, self._home.backend_folder(self.job.spec.backend)):
                return ""
        return "The job has ended, but its outcome and results need a controller."

    def _read(self, job: Job, offset: int) -> LogPart:
        path = self._home.log_path(job.id)
        with os_errors_as(f"Cannot read {path}", "Check its permissions."):
            stored = read_part(path, offset, PIECE)
        if stored.data or job.state.is_final or job.state is State.ACCEPTED:
            return stored
        return max(stored, self._detached.read_log(job, offset, PIECE), key=lambda part: part.size)

    @cached_property
    def _detached(self) -> Backend:
        name, journal = self.job.spec.backend, self._journal
        return self._held.enter_context(
            detached_backend(self._config, name, journal.controller_id(), journal.jobs)
        )
