"""Follows a job from outside its controller, and reads its output while it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import cached_property

from job_controller.backend import Backend
from job_controller.config.file import Config
from job_controller.core.backoff import Backoff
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
_CURE = "Start `serve` again, or `run --resume`, or `exec --resume`."
_HANDED_OVER = (State.PENDING, State.RUNNING, State.STOPPING)

Pieces = Iterator[tuple[bytes, bytes]]
"""Each after its file's path. That of the job's output is empty."""
Reader = Callable[[], Pieces]
"""Gives what is new since its last call."""


class Watch:
    def __init__(
        self, config: Config, found: Found, tell: Callable[[str], None], backend: Backend | None = None
    ) -> None:
        """`backend` is that of the job's controller, where it is in this process."""
        self.job = found.job
        """As it was just before the last read."""
        self.tell = tell
        self.is_following = False
        self.offset = 0
        """How much of the output has been given."""
        self._config, self._home, self._backend = config, found.home, backend
        self._submitted = found.job.times.get("submitting")
        self._held = ExitStack()
        self._journal = self._held.enter_context(closing(Journal(found.home.folder)))

    def close(self) -> None:
        self._held.close()

    @cached_property
    def backend(self) -> Backend:
        name, journal = self.job.spec.backend, self._journal
        return self._backend or self._held.enter_context(
            detached_backend(self._config, name, journal.controller_id(), journal.jobs)
        )

    def read(self, *readers: Reader, follow: bool, pause: Callable[[float], object] = time.sleep) -> Pieces:
        """What there is now, or with `follow` all until the job ends."""
        empty_reads, self.is_following = 0, follow
        while True:
            self.job, empty_reads = self._journal.job(self.job.id), empty_reads + 1
            if is_unattended := self._is_unattended():
                self.tell(f"{_NOBODY}, so its state is the last that was seen. {_CURE}")
            try:
                # Before the read, which then gets the last that the job wrote.
                dead_end = self._dead_end() if follow and is_unattended else ""
                for reader in readers:
                    for piece in reader():
                        empty_reads = 0
                        yield piece
            except ControllerError as error:
                if self._has_just_ended():
                    continue
                if not (follow and isinstance(error, TransientError)):
                    raise
                self.tell(f"The output cannot be read just now. {error}")
                dead_end = ""
            else:
                if self.job.state.is_final or not (follow or (empty_reads and self._has_just_ended())):
                    return
            if dead_end and self._is_unattended():
                raise ControllerError(f"{dead_end} {_CURE}")
            if self.job.reason and self.job.state.status == "queued":
                self.tell(f"The job is queued. {self.job.reason}")
            pause(POLLING.pause(empty_reads + 1))

    def output(self) -> Pieces:
        """A Reader."""
        while True:
            data, size = self._read_log()
            submitted, self._submitted = self._submitted, self.job.times.get("submitting")
            if 0 < size < self.offset or (self.offset and submitted != self._submitted):
                self.tell("The log has started over, as it does when a job is tried again.")
                self.offset = 0
                continue
            self.offset += len(data)
            if data:
                yield b"", data
            if not data or self.offset >= size:
                return

    def or_tell(self, problem: str, pieces: Pieces) -> Pieces:
        """For a Reader whose failure is no reason to stop following."""
        try:
            yield from pieces
        except ControllerError as error:
            self.tell(f"{problem} {error}")

    def _has_just_ended(self) -> bool:
        """A job's folder on the cluster goes once the job has ended."""
        return not self.job.state.is_final and self._journal.job(self.job.id).state.is_final

    def _is_unattended(self) -> bool:
        # In this order: a controller may have ended the job, and left, since the last look.
        return not self._home.is_claimed() and not self._journal.job(self.job.id).state.is_final

    def _dead_end(self) -> str:
        """Why there is nothing to wait for until the job has a controller again, if that is so."""
        if self.job.state in (State.ACCEPTED, State.SUBMITTING):
            return "The job was not submitted yet, and needs a controller for that."
        if self.job.state in _HANDED_OVER:
            if not isinstance(self.backend, Inspector):
                return "Without a controller, this backend cannot tell when the job ends."
            if not self.backend.has_ended(self.job, self._home.backend_folder(self.job.spec.backend)):
                return ""
        return "The job has ended, but its outcome and results need a controller."

    def _read_log(self) -> LogPart:
        job, path = self.job, self._home.log_path(self.job.id)
        with os_errors_as(f"Cannot read {path}", "Check its permissions."):
            stored = read_part(path, self.offset, PIECE)
        if stored.data or job.state.is_final or job.state is State.ACCEPTED:
            return stored
        return max(stored, self.backend.read_log(job, self.offset, PIECE), key=lambda part: part.size)
