"""What the journal and the backends know of a try's job, and of what it ran in."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from job_controller.backend import Backend
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.progress import digests_of
from job_controller.core.states import State
from job_controller.errors import ControllerError, TransientError
from job_controller.runs.backends import LOCAL
from job_controller.runs.reuse.values import Try
from job_controller.watching.detached import ask_backend
from job_controller.workspace.observation import Observation


@dataclass(frozen=True)
class KnownJobs:
    job: Callable[[str], Job]
    """Raises KeyError for one that the journal no longer has."""
    config: Config
    home: Home
    publishers: Callable[[str, Iterable[bytes]], Mapping[bytes, Sequence[str]]] = lambda workspace, paths: {}
    """The ids of the jobs on staged backends that have written each path."""

    @classmethod
    def of(cls, controller: Controller) -> "KnownJobs":
        return cls(controller.job, controller.config, controller.home, controller.workspaces.publishers)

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


@dataclass(frozen=True)
class Surroundings:
    """Whether a step would now run in what its job ran in: the image itself, and the backend's settings."""

    config: Config
    backend: Callable[[str], Backend | None]
    """None for one that must not be asked."""
    _answers: dict[tuple[str, str, str], tuple[str, float]] = field(default_factory=dict)

    def change(self, job: Job, backend: str) -> str:
        """Empty if there is none. `backend` is the one that the step would go to."""
        name, progress = self.config.backend_name(backend), job.progress
        settings = self.config.backends[name]
        if progress.image_unused and settings.uses_images:
            return "it ran on the host, and now runs in its image"
        then, now = progress.surroundings, digests_of(settings.surroundings(job.spec.image))
        if then is not None and job.spec.image and not (progress.image_unused or settings.uses_images):
            return "it ran in its image, and now runs on the host"
        if then is not None and (keys := [k for k in {**then, **now} if then.get(k) != now.get(k)]):
            return f"the backend's {' and '.join(keys)} changed"
        if not progress.image or name != job.spec.backend:
            return ""
        key = (name, job.spec.image, progress.image)
        # An image folder that is as a later job found it may differ from what this one did.
        change, same_since = self._answers.get(key, ("", math.inf))
        if not change and job.times[State.ACCEPTED] < same_since:
            change, _ = self._answers[key] = self._ask(job), job.times[State.ACCEPTED]
        return change

    def forget(self) -> None:
        self._answers.clear()

    def _ask(self, job: Job) -> str:
        backend = self.backend(job.spec.backend)
        try:
            return "" if backend is None or backend.has_same_image(job) else "its image is a new one"
        except TransientError:
            raise
        except ControllerError as error:
            return f"its image cannot be checked. {error}"
