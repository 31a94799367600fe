"""The backend's entry in the config. docs/backends/kubernetes.md explains each key."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator, model_validator

from job_controller.backend import BackendSettings, Section
from job_controller.toolkit import amount, mapped_image

_LARGEST_NUMBER = 2**31 - 1
"""The API server's limit for uids, gids and deadlines."""


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(f"{path!r} must be an absolute path")
    return os.path.normpath(path)


AbsolutePath = Annotated[str, AfterValidator(_absolute)]
ObjectName = Annotated[str, Field(pattern=r"^[a-z0-9]([-.a-z0-9]*[a-z0-9])?$", max_length=253)]
AccountId = Annotated[int, Field(ge=0, le=_LARGEST_NUMBER)]
Seconds = Annotated[int, Field(ge=1, le=_LARGEST_NUMBER)]


class WorkspaceVolume(Section):
    """Where pods find the workspaces under `path`."""

    path: AbsolutePath
    claim: ObjectName | None = None
    host_path: AbsolutePath | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if (self.claim is None) == (self.host_path is None):
            raise ValueError("give either claim or host_path")
        return self


class HostMount(Section):
    host_path: AbsolutePath
    mount_path: AbsolutePath | None = None
    read_only: bool = False


class Resources(Section):
    cpu_request: str | None = None
    cpu_limit: str | None = None
    memory_request: str | None = None
    memory_limit: str | None = None

    @field_validator("*")
    @classmethod
    def _is_quantity(cls, text: str | None, info: ValidationInfo) -> str | None:
        if text is not None:
            amount(str(info.field_name), text)
        return text


class KubernetesSettings(BackendSettings):
    kubeconfig: Path | None = None
    context: str | None = None
    namespace: ObjectName | None = None

    workspace_volumes: list[WorkspaceVolume] = Field(default_factory=list)
    host_mounts: list[HostMount] = Field(default_factory=list)
    eos: bool = False
    cvmfs_claim: ObjectName | None = None

    image_map: dict[str, str] = Field(default_factory=dict)
    image_pull_secrets: list[ObjectName] = Field(default_factory=list)
    env: dict[str, str] = Field(default_factory=dict)
    uid: AccountId | None = None
    gid: AccountId | None = None
    min_uid: AccountId = 100

    resources: Resources = Resources()
    max_resources: Resources = Resources()
    timeout: Seconds | None = None
    max_timeout: Seconds | None = None
    start_timeout: float = Field(120, gt=0)
    schedule_timeout: float = Field(900, gt=0)
    node_selector: dict[str, str] = Field(default_factory=dict)
    kueue_queue: ObjectName | None = None

    user_secret: ObjectName | None = None
    kerberos_image: str = "docker.io/reanahub/reana-auth-krb5:1.0.3"
    kerberos_realm: str = "CERN.CH"
    kerberos_config_map: ObjectName | None = None
    voms_proxy_image: str = "docker.io/reanahub/reana-auth-vomsproxy:1.3.1"
    rucio_image: str = "docker.io/reanahub/reana-auth-rucio:1.1.1"

    # With a dash and a job's id it must fit in a label, which holds 63 characters.
    name_prefix: str = Field("job-controller", pattern=r"^[a-z0-9][-a-z0-9]*$", max_length=26)
    pod_labels: dict[str, str] = Field(default_factory=dict)
    keep_statuses: list[Literal["finished", "failed"]] = Field(default_factory=list)

    def surroundings(self, image: str) -> Mapping[str, str]:
        mapped = mapped_image(image, self.image_map)
        return {"image_map": mapped} if mapped != image else {}

    @model_validator(mode="after")
    def _timeout_is_within_its_cap(self) -> Self:
        if self.timeout and self.max_timeout and self.timeout > self.max_timeout:
            raise ValueError("timeout must not be longer than max_timeout")
        return self
