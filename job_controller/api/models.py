"""The bodies of requests and answers."""

import base64
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, field_validator

from job_controller.config.step_options import StepOptions
from job_controller.core import jobs
from job_controller.core.admission import NAME_LIMIT
from job_controller.core.states import State

_Name = Annotated[str, Field(max_length=NAME_LIMIT)]
_Path = Annotated[str, Field(max_length=4096)]


class JobRequest(StepOptions):
    """A step to run. Unknown fields are ignored, with a warning in the step's log."""

    job_name: _Name
    workflow_uuid: _Name
    workflow_workspace: _Path = Field(description="An existing folder within `workspace_roots`.")
    docker_img: _Name = Field(description="Empty, together with `setup`, for no container.")
    cmd: str = Field("", description="Standard base64 of UTF-8 text for bash.")
    prettified_cmd: str = Field("", description="The command as users should see it.")
    env_vars: dict[str, str] = Field(default={})
    compute_backend: _Name = Field("", description="A backend of the config. Empty for the default one.")
    workdir: _Path = Field("", description="The step's own folder: absolute, or relative to the workspace.")

    @field_validator("*", mode="before")
    @classmethod
    def _not_null(cls, value: object) -> object:
        if value is None:
            raise ValueError("must not be null; leave the field out instead")
        return value

    @field_validator("cmd")
    @classmethod
    def _decoded(cls, encoded: str) -> str:
        try:
            return base64.b64decode(encoded.replace("\n", "").replace("\r", ""), validate=True).decode()
        except ValueError:
            raise ValueError("must be standard base64 of UTF-8 text") from None

    def as_spec(self) -> jobs.JobSpec:
        return jobs.JobSpec(
            name=self.job_name,
            workspace=self.workflow_workspace,
            image=self.docker_img,
            command=self.cmd,
            backend=self.compute_backend,
            workdir=self.workdir or None,
            env=self.env_vars,
            options=self.as_options(),
            workflow_uuid=self.workflow_uuid,
            pretty_command=self.prettified_cmd,
        )


class Accepted(BaseModel):
    job_id: str


class Job(BaseModel):
    """Exactly these seven keys: REANA's client refuses any other."""

    cmd: str = Field(description="Decoded.")
    cvmfs_mounts: str = Field(description="As submitted.")
    docker_img: str
    job_id: str
    max_restart_count: Literal[3]
    restart_count: Literal[0]
    status: Literal["queued", "running", "finished", "failed", "stopped"]


class ListedJob(Job):
    """As in REANA, the list shows an empty `cvmfs_mounts` as `[]`."""

    cvmfs_mounts: str | tuple[()]  # type: ignore[assignment]


class JobList(BaseModel):
    jobs: list[dict[str, ListedJob]] = Field(description="One object for each job, with its id as the key.")


class JobDetails(BaseModel):
    job_id: str
    job_name: str
    workflow_uuid: str
    workflow_workspace: str
    workdir: str | None = Field(description="Relative to the workspace.")
    compute_backend: str
    status: str
    state: State = Field(description="Finer than `status`.")
    reason: str = Field(description="Why the job waits, or why it failed.")
    notes: list[str] = Field(description="The controller's own lines in the log.")
    times: dict[str, float] = Field(description="Its last entry into each state, and `retried`. Unix time.")
    details: dict[str, Any] = Field(
        description="From the backend. `backend_job_id`, `exit_code` and `run_seconds` mean the same on all."
    )


class CacheAnswer(BaseModel):
    cached: Literal[False]
    result_path: None


class Health(BaseModel):
    status: Literal["ok", "shut down"]


class Message(BaseModel):
    message: str


def job_fields(job: jobs.Job) -> dict[str, Any]:
    return {
        "cmd": job.spec.command,
        "cvmfs_mounts": job.spec.options.get("cvmfs_mounts", ""),
        "docker_img": job.spec.image,
        "job_id": job.id,
        "max_restart_count": 3,
        "restart_count": 0,
        "status": job.state.status,
    }


def listed_job(job: jobs.Job) -> ListedJob:
    fields = job_fields(job)
    return ListedJob.model_validate(fields | {"cvmfs_mounts": fields["cvmfs_mounts"] or ()})


def job_details(job: jobs.Job) -> JobDetails:
    return JobDetails(
        job_id=job.id,
        job_name=job.spec.name,
        workflow_uuid=job.spec.workflow_uuid,
        workflow_workspace=job.spec.workspace,
        workdir=job.spec.workdir,
        compute_backend=job.spec.backend,
        status=job.state.status,
        state=job.state,
        reason=job.reason,
        notes=list(job.notes),
        times=dict(job.times),
        details=dict(job.details),
    )
