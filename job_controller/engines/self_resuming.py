"""For an engine that decides by itself which results are up to date, as Snakemake does."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from job_controller.config.yaml_models import Warn
from job_controller.core.jobs import Job, JobSpec
from job_controller.engines.interface import DeclaresFiles, Engine, GivenFolder, Workflow, WorkflowStep

StopJobs = Callable[[Sequence[str]], None]
"""Cancels the jobs with these ids, and waits for their files. Any thread may call it, and `say`."""


class Site(NamedTuple):
    """A backend, by its name in the config."""

    name: str
    is_this_machine: bool = False
    stages: bool = False


class Clusters(ABC):
    """What the backends have. `site` is the name of one that stages. All may raise ControllerError."""

    @abstractmethod
    def site(self, backend: str) -> Site:
        """For a step's `compute_backend`, which may be empty. It contacts no cluster."""

    @abstractmethod
    def shared_folders(self, site: str, *, has_image: bool) -> Iterable[str]: ...

    @abstractmethod
    def list_files(self, site: str, pattern: str, *, deep: bool = False) -> Mapping[str, str]: ...

    @abstractmethod
    def checksums(self, site: str, sizes: Mapping[str, int]) -> Mapping[str, str]: ...

    @abstractmethod
    def bring(self, workspace: Path, paths: Iterable[str]) -> None:
        """The left results at or under these paths."""

    @abstractmethod
    def lost_results(self, workspace: Path) -> Sequence[str]: ...


class SelfResumingEngine(Engine):
    @abstractmethod
    def take_over(self, jobs: Sequence[Job], rerun: Sequence[str], stop: StopJobs, say: Warn) -> None:
        """Called before `drive`, with the workspace's jobs, oldest first, and the patterns of --rerun."""

    @abstractmethod
    def earlier_job(self, step: WorkflowStep) -> str:
        """The id of the job that stands for a step which `ready` has just given. Empty if it is to run."""

    @abstractmethod
    def comparable(self, spec: JobSpec) -> JobSpec:
        """Its command and variables are equal for the tries of a step that would give the same results."""


class SelfResumingWorkflow(Workflow, DeclaresFiles):
    """A run keeps no history for it, and sets none of its results aside."""

    delivery_folder = ""
    own_folder: str
    """Where the engine keeps its notes, in the workspace. `compare` leaves it out."""
    clusters: Clusters | None = None
    """Set before `check`."""

    @abstractmethod
    def set_inputs(self, paths: Collection[str]) -> None:
        """Called once it is loaded, with all that a run would copy into the workspace."""

    @abstractmethod
    def start(
        self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None
    ) -> SelfResumingEngine: ...

    @abstractmethod
    def reasons_to_run(
        self, parameters: Mapping[str, Any], workspace: Path, rerun: Sequence[str]
    ) -> Mapping[str, str]:
        """By label, the steps that are out of date, and why. Writes nothing."""
