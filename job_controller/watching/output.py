"""Reads a job's output from outside its controller, while it grows."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing

from job_controller.backend import Backend
from job_controller.config import Config
from job_controller.errors import ControllerError, TransientError
from job_controller.jobs import Job
from job_controller.journal import Journal
from job_controller.logs import LogPart, read_part
from job_controller.lookup import Found
from job_controller.states import State
from job_controller.watching.detached import detached_backend

PIECE = 1024 * 1024
SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 2.0
UNATTENDED = (
    "No `run` or `serve` is looking after this job, so its state is the last that was seen. "
    "Start `serve` again, or `run --resume`."
)


class Output:
    def __init__(self, config: Config, found: Found, tell: Callable[[str], None]) -> None:
        self.job = found.job
        """As it was just before the last read."""
        self._config = config
        self._home = found.home
        self._tell = tell
        self._held = ExitStack()
        self._journal = self._held.enter_context(closing(Journal(found.home.folder)))
        self._backend: Backend | None = None

    def close(self) -> None:
        self._held.close()

    def pieces(self, *, follow: bool) -> Iterator[bytes]:
        """What there is now, or with `follow` all until the job ends."""
        offset, pause = 0, SHORTEST_PAUSE
        while True:
            before, self.job = self.job, self._journal.job(self.job.id)
            if not self.job.state.is_final and not self._home.is_claimed():
                self._tell(UNATTENDED)
            try:
                data, size = self._read(self.job, offset)
            except ControllerError as error:
                # A job's folder on the cluster goes once the job has ended.
                if not self.job.state.is_final and self._journal.job(self.job.id).state.is_final:
                    continue
                if not (follow and isinstance(error, TransientError)):
                    raise
                self._tell(f"The output cannot be read just now. {error}")
                data, size = b"", 0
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
            if self.job.reason and self.job.state.status == "queued":
                self._tell(f"The job is queued. {self.job.reason}")
            pause = SHORTEST_PAUSE if data else min(pause * 1.5, LONGEST_PAUSE)
            time.sleep(pause)

    def _read(self, job: Job, offset: int) -> LogPart:
        path = self._home.log_path(job.id)
        try:
            stored = read_part(path, offset, PIECE)
        except OSError as error:
            raise ControllerError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
        if stored.data or job.state.is_final or job.state is State.ACCEPTED:
            return stored
        if self._backend is None:
            self._backend = self._held.enter_context(
                detached_backend(
                    self._config, job.spec.backend, self._journal.controller_id(), self._journal.jobs
                )
            )
        return max(stored, self._backend.read_log(job, offset, PIECE), key=lambda part: part.size)
