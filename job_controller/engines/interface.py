"""What a type of workflow gives to a run."""

import os
import shlex
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from job_controller.config.file import Config
from job_controller.config.yaml_models import Warn
from job_controller.config.yaml_reader import Node, read_yaml
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.umask import current_umask
from job_controller.errors import ControllerError


class Unsupported(ControllerError):
    """The workflow is valid, and asks for something that cannot be done here."""


@dataclass(frozen=True, kw_only=True)
class Needs:
    """What a step asks of a backend. It is known before the workflow starts."""

    place: str
    image: str
    """Empty for no container."""
    backend: str
    options: Mapping[str, Any]
    env: Mapping[str, str] = field(default_factory=dict)
    secret_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """For those of the option `secrets` that the engine has, and the user's environment may lack."""


@dataclass(frozen=True, kw_only=True)
class WorkflowStep:
    key: str
    """Unique within the workflow, and the same each time that the workflow is unfolded."""
    label: str
    """For people."""
    stage: str
    """Shared by the steps that one piece of the workflow makes."""
    name: str
    command: str
    pretty_command: str
    needs: Needs
    workdir: str | None = None
    """Relative to the workspace. Steps that have none, and no `writes`, run one at a time."""
    after: tuple[str, ...] = ()
    """The keys of the steps whose results it may read."""
    is_reusable: bool = True
    """False if --resume is to run it again although it has finished."""
    reads: tuple[str, ...] = ()
    """Absolute paths that it is known to read, whether its command names them or not."""
    writes: tuple[str, ...] = ()
    """The absolute paths of its results, where the workflow declares them."""
    read_by_engine: tuple[str, ...] = (".",)
    """Paths in the workspace under which the engine reads its results. Others may stay on a cluster."""
    temporary: tuple[str, ...] = ()
    """Paths in the workspace of results that the engine will delete, so that they need not come back."""
    earlier_job: str = ""
    """The id of the job that stands for it, where the engine has found one."""

    @property
    def texts(self) -> list[str]:
        """All in which it can name a file."""
        command = self.command if self.workdir else ""  # which adds an envscript, or else only a `cd`
        named = [self.needs.options.get("setup", ""), *self.needs.env.values(), *map(shlex.quote, self.reads)]
        return [self.pretty_command, command, self.needs.image, *named]

    def spec(self, workspace: Path, backend: str, run_id: str) -> JobSpec:
        return JobSpec(
            name=self.name,
            workspace=str(workspace),
            image=self.needs.image,
            command=self.command,
            backend=backend,
            workdir=self.workdir,
            env=self.needs.env,
            options=self.needs.options,
            workflow_uuid=run_id,
            pretty_command=self.pretty_command,
            key=self.key,
            declared=(*self.reads, *self.writes),
            outputs=tuple(os.path.relpath(path, workspace) for path in self.writes),
            label=self.label,
            stage=self.stage,
            umask=current_umask(),
        )


Preview = tuple[Sequence[WorkflowStep], Sequence[str]]
"""The steps that are known before any has run, and the stages that unfold later."""
GivenFolder = Callable[[], Path] | None
"""Makes a folder that stands in for the workspace when parameters are looked up as paths."""
Bring = Callable[[Iterable[str]], None]
"""Fetches what was left on a cluster at or under these paths."""
StopJobs = Callable[[Sequence[str]], None]
"""Cancels the jobs with these ids, and waits for their files. Any thread may call it, and `say`."""


def secrets_for(needs: Iterable[Needs]) -> dict[str, str]:
    """Where the values of their secrets are looked up."""
    return {**os.environ, **{name: value for each in needs for name, value in each.secret_values.items()}}


class Engine:
    """One pass through a workflow. All calls come from one thread.

    `--resume` first makes passes that only plan. Those are never told to `drive`, and must write nothing.
    They end as soon as `ready` gives no step.
    """

    def drive(self, wake: Callable[[], None], bring: Bring, *, keep_going: bool) -> None:
        """Called first if its steps will really run. Any thread may call `wake` to have `ready` called."""

    @abstractmethod
    def ready(self) -> Sequence[WorkflowStep]:
        """The steps that can start now. Each is given once, or again with the same key after it `failed`.

        A ControllerError fails the run.
        """

    def is_busy(self) -> bool:
        """True keeps the run waiting for `wake` although no job is under way.

        It must stay true until `ready` has given the last step, and raised any error.
        """
        return False

    def failed(self, step: WorkflowStep, job: Job) -> bool:
        """The job failed or was stopped, and `job.progress.exit_code` may say how.

        True means that the engine decides what follows, so the run goes on asking it for steps.
        """
        return False

    def close(self) -> None:
        """Ends all that it has started, however the pass has ended."""

    @abstractmethod
    def finished(self, step: WorkflowStep, published: Any = None) -> Any:
        """Returns JSON data, which is given back as `published` when a resumed run keeps the step."""

    def deliver(self, set_aside: Callable[[str], None]) -> None:
        """After a success and `close`, fills the workflow's `delivery_folder`."""

    def waiting_stages(self) -> Sequence[str]:
        """Those that have steps still to give."""
        return ()


class Workflow(ABC):
    """Only an engine that it has started writes anything. Each run has a shallow copy of its own."""

    definition: Any
    """JSON data that changes when the workflow does."""
    needs: Sequence[Needs] = ()
    used_parameters: Collection[str]
    left_out: Sequence[str] = ()
    """The keys of the steps that its options exclude."""
    delivery_folder = ""
    """The workspace's folder that the engine itself puts the outputs in. No step reads it."""
    cluster_glob: Callable[[str, str], list[str]] | None = None
    """Lists a backend's files for a parameter that is a glob. None if the language has no such parameters."""

    def input_files(self, parameters: Mapping[str, Any]) -> Collection[Path]:
        """Absolute. They are inputs, listed or not, and `paths.input_path` gives their places."""
        return ()

    @abstractmethod
    def texts(self, parameters: Mapping[str, Any]) -> Iterable[str]:
        """What its steps' commands are made of, as far as that is known before any has run."""

    def check(self, parameters: Mapping[str, Any], workspace: Path) -> None:
        """Raise ControllerError if the workflow cannot run with these."""
        self.preview(parameters, workspace)

    @abstractmethod
    def preview(self, parameters: Mapping[str, Any], workspace: Path) -> Preview: ...

    @abstractmethod
    def start(self, parameters: Mapping[str, Any], workspace: Path, given: GivenFolder = None) -> Engine: ...


class SelfResumingWorkflow(Workflow):
    """Its engine decides which results are up to date. A run keeps no history for it, and sets none aside."""

    own_folder: str
    """Where the engine keeps its notes, in the workspace. `compare` leaves it out."""
    inputs: Collection[str] = ()
    """Set once it is loaded: all that a run would copy into the workspace."""
    backends: tuple[Config, str] | None = None
    """Set before `check`: the config, and the name from --backend."""

    @abstractmethod
    def take_over(
        self, jobs: Sequence[Job], rerun: Sequence[str], stop: StopJobs, say: Callable[[str], None]
    ) -> None:
        """Called before `start`, with the workspace's jobs, oldest first, and the patterns of --rerun."""

    @abstractmethod
    def comparable(self, spec: JobSpec) -> JobSpec:
        """Its command and variables are equal for the tries of a step that would give the same results."""

    @abstractmethod
    def reasons_to_run(
        self, parameters: Mapping[str, Any], workspace: Path, rerun: Sequence[str]
    ) -> Mapping[str, str]:
        """By label, the steps that are out of date, and why."""


@dataclass(frozen=True, kw_only=True)
class WorkflowSource:
    """What a reana.yaml says about its workflow."""

    entries: Mapping[str, Node]
    """Those under `workflow`. They hold exactly one of `file` and `specification`."""
    folder: Path
    """Holds the reana.yaml."""
    options: Node | None
    """`inputs.options`, whose keys differ from engine to engine."""
    shared: Mapping[str, Node]
    """The step options that are set for the whole workflow."""
    warn: Warn
    parameters: Node | None = None
    """`inputs.parameters`, for an engine to which some of them mean more."""

    def body(self, folder: Path) -> Node:
        """The workflow itself, for an engine that reads YAML. A `file` is looked for in `folder`."""
        if file := self.entries.get("file"):
            return read_yaml(folder / file.as_text("file"), file)
        return self.entries["specification"]


Loader = Callable[[WorkflowSource], tuple[Workflow, dict[str, Any]]]
"""What an engine's entry point names. It gives the workflow, and parameters that the reana.yaml overrides."""
