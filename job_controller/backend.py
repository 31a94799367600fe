"""All that a backend needs from the controller. See docs/guides/writing-a-backend.md."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field

from job_controller.config.cluster_folders import FolderText
from job_controller.core.jobs import CANCELLED, CondaEnvironment, Job, JobSpec, Report
from job_controller.core.logs import LogPart, read_part
from job_controller.core.progress import JobProgress
from job_controller.core.resources import Resources
from job_controller.core.secrets import HeldSecrets, Secrets
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError, Forbidden, TransientError
from job_controller.workspace.store import WorkspaceStore

__all__ = [
    "CANCELLED",
    "Backend",
    "BackendContext",
    "BackendSettings",
    "CondaEnvironment",
    "ControllerError",
    "Event",
    "Forbidden",
    "Job",
    "JobProgress",
    "JobSpec",
    "LogPart",
    "Report",
    "Resources",
    "Secrets",
    "Section",
    "State",
    "TransientError",
]


class Section(BaseModel):
    """A part of a backend's settings. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)


class BackendSettings(Section):
    """One entry under `backends` in the config. A backend adds its own keys in a subclass."""

    type: str = Field(description="The kind of backend.")
    max_jobs: int | None = Field(None, ge=1, description="Jobs in the backend at once; the rest wait here.")
    allow_no_container: bool = Field(False, description="Let clients of the API run steps with no image.")
    allow_cluster_folders: tuple[FolderText, ...] = Field(
        (), description="Within these, clients of the API may ask for folders: /data, /scratch/out:rw."
    )

    @property
    def uses_images(self) -> bool:
        """False where steps run outside their images. Their results are then not reused where it is true."""
        return True

    def surroundings(self, image: str) -> Mapping[str, str]:
        """By key, the settings that shape the results of a step with this image. A change reruns it."""
        return {}


def _no_store(workspace: str) -> AbstractContextManager[WorkspaceStore]:
    raise ControllerError(f"Only a running controller has the index of {workspace}.")


@dataclass(frozen=True, kw_only=True)
class BackendContext:
    name: str
    """The backend's name in the config."""
    controller_id: str
    """Stays the same across restarts, and differs between controllers."""
    folder: Path
    """Private, and kept across restarts."""
    log_path: Callable[[str], Path]
    """Where a job's output must be once it is collected."""
    record: Callable[[Sequence[Report]], None]
    """Write reports to the journal now, for what must be on disk before the next action."""
    job: Callable[[str], Job]
    """A job as it stands now, to notice a cancel during slow work."""
    live_jobs: Callable[[], Sequence[Job]]
    """The jobs of all backends that have not reached a final state."""
    wake: Callable[[], None]
    """Have `observe` called at once, because there is news."""
    secrets: Callable[[], Secrets]
    """Those that every step gets, under REANA."""
    closing: threading.Event
    """Set when the controller is about to close: give up slow work, and leave the jobs running."""
    workspace: Callable[[str], AbstractContextManager[WorkspaceStore]] = _no_store
    """The workspace's index and lock, which all backends share. They stay open until the block ends."""
    own_secrets: Callable[[Job], Mapping[str, str]] = HeldSecrets().of
    """The values of `spec.secrets`. Raises ControllerError if this process lacks one."""

    def secrets_of(self, job: Job) -> Secrets:
        """All that the job gets: `secrets` and `own_secrets`."""
        shared = self.secrets()
        return replace(shared, env={**shared.env, **self.own_secrets(job)})


class Backend(ABC):
    """Runs jobs somewhere. Methods take batches, are called from several threads, and are safe to repeat.

    `submit` and `collect` get the jobs of one workspace; a job that they leave unmoved is offered again.
    An exception stands for each job of the batch that has no report yet: TransientError means "later".
    """

    settings_type: ClassVar[type[BackendSettings]] = BackendSettings
    features: ClassVar[Collection[str]] = ()
    """Steps that need another are refused: no_container, setup, cluster_folders, mpi, secrets, conda."""

    def __init__(self, settings: BackendSettings, context: BackendContext) -> None:
        """Must be quick, and must work while the compute system is out of reach."""
        self.settings = settings
        self.context = context

    @abstractmethod
    def submit(self, jobs: Sequence[Job]) -> Iterable[Report]:
        """Hand the jobs over, unless an earlier call did: QUEUED, STARTED, ENDED, FAILED or WAITING."""

    @abstractmethod
    def observe(self, jobs: Sequence[Job]) -> Iterable[Report]:
        """Each second, news of handed-over jobs, an earlier process's too: QUEUED, STARTED or ENDED."""

    @abstractmethod
    def collect(self, jobs: Sequence[Job]) -> Iterable[Report]:
        """Put ended jobs' results in the workspace and their output at `log_path`: SUCCEEDED or FAILED."""

    @abstractmethod
    def cancel(self, jobs: Sequence[Job]) -> None:
        """Stop the jobs. `observe` must come to report ENDED, also for one that was never handed over."""

    def validate(self, spec: JobSpec) -> Sequence[str]:
        """Raise ControllerError for a job that cannot run here, and return warnings. No slow work."""
        return ()

    def describe(self, spec: JobSpec) -> str:
        """What the job would ask of the compute system, on one line. No slow work."""
        return ""

    def cure_for_waiting(self, spec: JobSpec) -> str:
        """A sentence on the setting that would spare such a job its wait in the queue, if there is one."""
        return ""

    def check(self) -> None:  # noqa: B027
        """Raise ControllerError if the set-up cannot run jobs."""

    def build_environments(self, spec: JobSpec, say: Callable[[str], None]) -> None:  # noqa: B027
        """Before a run's first job, make such a step's conda environments. `say` drops repeats."""

    def list_files(self, pattern: str, *, deep: bool, limit: int) -> Mapping[str, str]:
        """What an absolute path or glob finds where steps run, each with "SIZE MTIME", or "" for a folder.

        With `deep`, the files under a folder take its place. More than `limit` are a ControllerError.
        """
        raise ControllerError(
            f"The backend {self.context.name!r} cannot list files. Use one that has cluster_folders."
        )

    def has_same_image(self, job: Job) -> bool:
        """Whether its step would still get what the job's `progress.image` describes. True if unknown."""
        return True

    def read_log(self, job: Job, offset: int, length: int) -> LogPart:
        """Part of the output of a job that is not collected yet."""
        return read_part(self.context.log_path(job.id), offset, length)

    def release(self, jobs: Sequence[Job]) -> None:  # noqa: B027
        """Clean up after jobs whose final state is in the journal."""

    def close(self) -> None:  # noqa: B027
        """End threads and connections. Jobs go on running."""
