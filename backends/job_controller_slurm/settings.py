"""The keys of a backend with `type: slurm`."""

import re
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, Field, field_validator, model_validator

from job_controller.backend import BackendSettings
from job_controller_batch.needs import Bind, Caps, Packing, Retries
from job_controller_slurm.cache.settings import CacheSettings
from job_controller_slurm.commands import Slurm
from job_controller_slurm.options import AskMemory, SlurmNeeds, SlurmRule

HOST = re.compile(
    r"(?:(?P<user>\w[\w.@\\-]*)@)?(?:\[(?P<address>[0-9A-Fa-f:.]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?"
)
# Mount options, Slurm's file patterns and rsync each give some of these a meaning.
NOT_IN_ROOT = re.compile(r"""[\x00-\x1f,:%\\*?\[\]"']""")


class KerberosSettings(BaseModel):
    model_config = BackendSettings.model_config

    principal: str = Field(pattern=r"^\w\S*$", description="name@REALM.")
    keytab: Path = Field(description="The file with the principal's key.")
    config: Path | None = Field(None, description="A krb5.conf. Default: the system's.")


class SlurmSettings(SlurmNeeds, BackendSettings):
    """The keys of Needs are the defaults for all steps."""

    host: str = Field(description="A name, user@name:port, or an alias in ssh_config.")
    ssh_config: Path | None = Field(None, description="Default: the files that ssh reads.")
    identity_file: Path | None = Field(None, description="A private key, tried before those in ssh_config.")
    known_hosts: Path | None = Field(None, description="Used in place of ssh_config's UserKnownHostsFile.")
    transport: Literal["auto", "paramiko", "openssh"] = Field("auto", description="What carries commands.")
    kerberos: KerberosSettings | None = Field(None, description="Log in with a ticket from a keytab.")
    setup: str = Field("", description="Bash that runs first on the login and compute nodes: module load.")
    link_timeout: float = Field(60, ge=1, description="Seconds of silence after which the link is dropped.")
    command_timeout: float = Field(120, ge=1, description="Seconds that one Slurm command may take.")

    remote_root: str = Field("~/.job-controller", description="A folder that login and compute nodes share.")
    node_scratch: str = Field("", description="Node-local disk. Default: the node's $TMPDIR, else /tmp.")
    isolation: Literal["auto", "overlay", "readonly", "copy"] = Field("auto", description="A step's view.")
    stage_out: Literal["writes", "workdir"] = Field("writes", description="What is published.")
    on_conflict: Literal["fail", "keep-both"] = Field("fail", description="What a clash does to the step.")
    disposable: tuple[str, ...] = Field(
        ("__pycache__", "cwl/outdir", "cwl/tmpdir", "/.snakemake", "/_yadage"),
        description="Paths that never clash, and that no step waits for while they change.",
    )
    sync_timeout: float = Field(120, gt=0, description="Seconds to wait for files that are late.")
    fixed_wait: float | None = Field(None, ge=0, description="Wait this many seconds, and trust no sizes.")
    keep_failed: float = Field(7 * 86400, ge=0, description="Seconds that a failed job's folder is kept.")

    rules: tuple[SlurmRule, ...] = Field((), description="Needs by step name. Later rules win.")
    caps: Caps | None = Field(None, description="The most that a step may ask for.")
    packing: Packing | None = Field(None, description="Run many short steps in one allocation.")
    retries: Retries | None = Field(None, description="Run a step again after certain ends.")
    container: Literal["apptainer", "none"] = Field("apptainer", description="`none` ignores images.")
    gpu_driver: Literal["nv", "rocm"] = Field("nv", description="The runtime's flag for steps with GPUs.")
    binds: tuple[Bind, ...] = Field((), description="Folders of the node for containers: /from:/to:ro.")
    poll_interval: float = Field(30, gt=0, description="Seconds between questions to Slurm.")
    refusal_timeout: float = Field(
        300, gt=0, description="Seconds that a job may be refused or blocked for a reason that may not pass."
    )
    ask_memory: AskMemory = Field("per-node", description="As --mem, as --mem-per-cpu, or not at all.")
    arrays: bool = Field(True, description="Submit steps that arrive together as one job array.")
    image_map: dict[str, str] = Field({}, description="Image names, and what to use in their place.")
    cache: CacheSettings = Field(CacheSettings(), description="The cache of images and large inputs.")

    @property
    def scheduler(self) -> Slurm:
        return Slurm(self.ask_memory)

    @model_validator(mode="after")
    def _transport_has_kerberos(self) -> Self:
        if self.kerberos and self.transport == "paramiko":
            raise ValueError("paramiko has no Kerberos, so set transport to auto or openssh")
        return self

    @field_validator("host")
    @classmethod
    def _host(cls, value: str) -> str:
        match = HOST.fullmatch(value)
        if not match or not 0 < int(match["port"] or 22) < 65536:
            raise ValueError("write it as name, user@name or user@name:port")
        return value

    @field_validator("remote_root", "node_scratch")
    @classmethod
    def _folder(cls, value: str) -> str:
        if found := NOT_IN_ROOT.search(value):
            raise ValueError(f"choose a folder without {found[0]!r} in its path")
        return value
