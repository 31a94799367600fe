"""What the journal and the backends know of a try's job."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.runs.backends import LOCAL
from job_controller.runs.reuse.values import Try
from job_controller.watching.remote_status import ask_backend
from job_controller.workspace.observation import Observation


@dataclass(frozen=True)
class KnownJobs:
    job: Callable[[str], Job]
    """Raises KeyError for one that the journal no longer has."""
    config: Config
    home: Home

    def job_of(self, attempt: Try) -> Job | None:
        try:
            return self.job(attempt.job)
        except KeyError:
            return None

    def observation_of(self, attempt: Try) -> Observation:
        return Observation.beside(self.home.log_path(attempt.job))

    def is_local(self, job: Job) -> bool:
        settings = self.config.backends.get(job.spec.backend)
        return settings is not None and settings.type == LOCAL

    def last_write(self, attempt: Try) -> float:
        """When its job could last write in the workspace, by this machine's clock. Infinite if unknown."""
        job = self.job_of(attempt)
        if job is None or job.state is State.ACCEPTED:
            return 0
        if job.state.is_final:
            return job.times[job.state.value]
        if job.progress.generation is not None:  # it is staged, and writes here only once it is collected
            return math.inf if job.state in (State.COLLECTING, State.SALVAGING) else 0
        if not self.is_local(job):
            return math.inf
        return ask_backend(self.config, self.home, job.spec.backend, [job])[job.id].ended_at or math.inf
