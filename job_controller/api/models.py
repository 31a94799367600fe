"""The bodies of requests and answers."""

import base64
from typing import Annotated, Any, Literal

from pydantic import AliasPath, BaseModel, Field, field_serializer, field_validator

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


def _at(*attributes: str, **settings: Any) -> Any:
    """A field that is filled from the core's job."""
    return Field(validation_alias=AliasPath(*attributes), **settings)


class Job(BaseModel, from_attributes=True, json_schema_serialization_defaults_required=True):
    """Exactly these seven keys: REANA's client refuses any other."""

    cmd: str = _at("spec", "command", description="Decoded.")
    cvmfs_mounts: str = _at("spec", "options", "cvmfs_mounts", default="", description="As submitted.")
    docker_img: str = _at("spec", "image")
    job_id: str = _at("id")
    max_restart_count: Literal[3] = 3
    restart_count: Literal[0] = 0
    status: Literal["queued", "running", "finished", "failed", "stopped"]


class ListedJob(Job):
    """As in REANA, the list shows an empty `cvmfs_mounts` as `[]`."""

    @field_serializer("cvmfs_mounts")
    def _listed(self, text: str) -> str | tuple[()]:
        return text or ()


class JobList(BaseModel):
    jobs: list[dict[str, ListedJob]] = Field(description="One object for each job, with its id as the key.")


class JobDetails(BaseModel, from_attributes=True):
    job_id: str = _at("id")
    job_name: str = _at("spec", "name")
    workflow_uuid: str = _at("spec", "workflow_uuid")
    workflow_workspace: str = _at("spec", "workspace")
    workdir: str | None = _at("spec", "workdir", description="Relative to the workspace.")
    compute_backend: str = _at("spec", "backend")
    status: str = _at("state", "status")
    state: State = Field(description="Finer than `status`.")
    reason: str = Field(description="Why the job waits, or why it failed.")
    notes: list[str] = Field(description="The controller's own lines in the log.")
    times: dict[str, float] = Field(description="Its last entry into each state, and `retried`. Unix time.")
    details: dict[str, Any] = Field(
        description="From the backend. `backend_job_id`, `exit_code` and `run_seconds` mean the same on all."
    )


class OutputPiece(BaseModel):
    text: str = Field(description="Up to 1 MiB. Bytes that are not UTF-8 are replaced.")
    next_offset: int = Field(description="The `offset` to ask with next.")
    ended: bool = Field(description="The job has ended, and this is the last of its output.")


class CacheAnswer(BaseModel):
    cached: Literal[False]
    result_path: None


class Health(BaseModel):
    status: Literal["ok", "shut down"]


class Message(BaseModel):
    message: str
