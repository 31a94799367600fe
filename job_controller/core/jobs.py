"""What was asked for (JobSpec), where it stands (Job), and news about it (Report)."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, TypedDict

from job_controller.core.progress import JobProgress, common_progress
from job_controller.core.resources import RESOURCES, Resources
from job_controller.core.states import TRANSITIONS, Event, State
from job_controller.core.step_setup import with_setup
from job_controller.spellings.fields import reana_resources

CANCELLED = "Cancelled on request."
SECOND_MOUNT = "second_mount"
"""A key of `JobSpec.options` that only `run` sets, for CWL's dockerOutputDirectory."""
CONFINEMENT = "confinement"
"""Another such key, which holds a `Confinement`."""
ENTRYPOINT_VARIABLE = "JOB_CONTROLLER_ENTRYPOINT"
"""A backend may give it to a confined step: sh that puts the image's ENTRYPOINT before the arguments."""
OUTSIDE_INPUTS = "outside"
"""A key that only Snakemake sets, which holds `OutsideInputs`."""
_NEW_TRY = ((State.COLLECTING, Event.RETRY), (State.PENDING, Event.RETRY), (State.RUNNING, Event.QUEUED))
_REPEATED = ((State.PENDING, Event.QUEUED), (State.RUNNING, Event.STARTED))


class CondaEnvironment(TypedDict):
    """The option `conda`. config/conda.py makes it."""

    label: str
    """For people. With no `files`, the name or prefix of an environment that exists where the step runs."""
    files: dict[str, str]
    """The texts that it is built from, by name."""


class Confinement(TypedDict):
    """What CWL keeps from a tool in a container. A backend that cannot do so says so in `validate`."""

    is_offline: bool
    writes_only_workdir: bool


class OutsideInputs(TypedDict):
    """Files of this machine that lie outside the workspace. Links in it lead to them."""

    mounts: dict[str, str]
    """By absolute place, the path in the workspace that the step is to find there."""
    sent: list[str]
    """The paths in the workspace on whose way every link is followed, whatever the cluster has."""


@dataclass(frozen=True, slots=True, kw_only=True)
class JobSpec:
    name: str
    workspace: str
    """Absolute. The step sees the workspace at this path."""
    image: str
    """Empty for a step with no container."""
    command: str
    """Text for bash."""
    backend: str = ""
    """A name from the config, or REANA's name for a kind of backend. Empty for the default."""
    workdir: str | None = None
    """The step's own folder. Once the job is accepted, it is relative to the workspace."""
    env: Mapping[str, str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    """The other fields of REANA's request that were set, such as `cvmfs_mounts`, and a backend's own."""
    workflow_uuid: str = ""
    pretty_command: str = ""
    key: str = ""
    """The submitter's own name for the step, by which it finds the job again after a restart."""
    label: str = ""
    """What `run` calls the step."""
    stage: str = ""
    allowed_folders: Sequence[str] | None = None
    """What `cluster_folders` must stay within once symlinks are followed. None for the user's own steps."""
    umask: int | None = None
    """The user's. None for a client of the API, whose steps get 022."""
    declared: Sequence[str] | None = None
    """In a project's own folder, the paths that the workflow declares. None has the workspace sent whole."""
    outputs: Sequence[str] = ()
    """From the workspace down, if the workflow declares them. Any other new file is then a side file."""

    @property
    def secrets(self) -> Sequence[str]:
        """The names of variables whose values `BackendContext.secrets_of` has."""
        names: Sequence[str] = self.options.get("secrets", ())
        return names

    @property
    def conda(self) -> CondaEnvironment | None:
        return self.options.get("conda")

    @property
    def resources(self) -> Resources:
        """From the workflow, or else from REANA's fields. Raises ControllerError if those cannot be read."""
        stated: Resources = self.options.get(RESOURCES, {})
        return reana_resources(self.options) | stated

    @property
    def script(self) -> str:
        """What a backend runs: the command, after the step's own `setup` if it has one."""
        return with_setup(self.options.get("setup", ""), self.command)

    @property
    def second_mount(self) -> tuple[str, str] | None:
        """A folder in the workdir, from the workspace down, and another path that it has in the container."""
        if not (self.image and self.workdir and (asked := self.options.get(SECOND_MOUNT))):
            return None
        return f"{self.workdir}/{asked['folder']}", asked["path"]

    @property
    def confinement(self) -> Confinement | None:
        return self.options.get(CONFINEMENT)

    @property
    def outside_inputs(self) -> OutsideInputs:
        return self.options.get(OUTSIDE_INPUTS) or OutsideInputs(mounts={}, sent=[])

    @property
    def environment(self) -> dict[str, str]:
        """The variables that every backend gives the step."""
        return {**self.env, "REANA_WORKSPACE": self.workspace, "REANA_WORKFLOW_UUID": self.workflow_uuid}


@dataclass(frozen=True, slots=True)
class Report:
    job_id: str
    event: Event
    reason: str = ""
    """Why the job waits, or why it failed."""
    _: KW_ONLY
    notes: Sequence[str] = ()
    """Lines for the step's log. One that is there already is not added again."""
    progress: JobProgress | None = None
    """The fields that it was given are merged into `Job.details`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    id: str
    spec: JobSpec
    state: State = State.ACCEPTED
    reason: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)
    """What the backend needs to find the job again, and facts for users. JobProgress gives it types."""
    notes: tuple[str, ...] = ()
    times: Mapping[str, float] = field(default_factory=dict)
    """When the job last entered each state, and was last `retried`, in seconds since the epoch."""
    released: bool = False
    """The backend has cleaned up after it."""

    @property
    def progress(self) -> JobProgress:
        """The part of `details` that all backends have in common."""
        return common_progress(self.details)

    @property
    def status(self) -> str:
        """REANA's word. A job that ends in the queue is never "running", not even while it is wound up."""
        if self.state.status == "running" and State.RUNNING not in self.times:
            has_started = self.details.get("has_started")
            if has_started is False or (self.state is State.STOPPING and not has_started):
                return "queued"
        return self.state.status

    @property
    def label(self) -> str:
        """Its name wherever it is printed. Every command that takes a job knows it."""
        spec = self.spec
        return spec.label or (spec.workdir if spec.key else None) or spec.name or self.id[:8]

    @property
    def names(self) -> set[str]:
        return {self.spec.label, self.spec.name, self.spec.workdir or ""} - {""}

    @property
    def awaits_submission(self) -> bool:
        """The backend has not been offered this try yet."""
        is_new_try = self.times.get("retried") == self.times.get(State.SUBMITTING, 0)
        return self.state is State.ACCEPTED or (self.state is State.SUBMITTING and is_new_try)

    @property
    def is_settled(self) -> bool:
        """Nothing more can happen to it."""
        return self.state.is_final and self.released and not self.progress.unfetched

    def after(self, report: Report, now: float) -> "Job":
        """This job once the report is taken in.

        An event that has no transition is stale or repeated and moves nothing. Its details are still kept:
        a submission that was overtaken by a cancel says what there is to cancel.
        """
        state = TRANSITIONS.get((self.state, report.event), self.state)
        moved = state is not self.state
        restates = report.event is Event.WAITING or (self.state, report.event) in _REPEATED
        reason = report.reason if moved or (restates and not self.state.is_final) else self.reason
        is_offered = report.event is Event.SUBMIT and self.awaits_submission
        entered = {state.value: now} if moved or is_offered else {}
        is_settling = moved and report.event is Event.SETTLE
        if is_settling:
            entered = {state.value: self.times.get(self.state, now)}
        if (self.state, report.event) in _NEW_TRY:
            entered["retried"] = now
        return replace(
            self,
            state=state,
            reason=reason,
            details=report.progress.applied_to(self.details) if report.progress else self.details,
            notes=tuple(dict.fromkeys((*self.notes, *report.notes))),
            times={**self.times, **entered} if entered else self.times,
            released=self.released and (is_settling or not moved),
        )
