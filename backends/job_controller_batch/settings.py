"""The keys that every batch backend has."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from job_controller.backend import BackendSettings
from job_controller.toolkit import mapped_image
from job_controller.workspace.left_results.store import checked_pattern
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.needs import Bind, Caps, Needs, Packing, Retries, Rule
from job_controller_batch.scheduler import Scheduler
from job_controller_batch.staging.cache.settings import CacheSettings

# Mount options, schedulers' file patterns and rsync each give some of these a meaning.
NOT_IN_ROOT = re.compile(r"""[\x00-\x1f,:%\\*?\[\]"']""")


class BatchSettings(Needs, LinkSettings, BackendSettings):
    """The keys of Needs are the defaults for all steps."""

    remote_root: str = Field("~/.job-controller", description="A folder that login and compute nodes share.")
    node_scratch: str = Field("", description="Node-local disk. Default: the node's $TMPDIR, else /tmp.")
    isolation: Literal["auto", "overlay", "readonly", "copy"] = Field("auto", description="A step's view.")
    stage_out: Literal["writes", "workdir"] = Field("writes", description="What is published.")
    on_conflict: Literal["fail", "keep-both"] = Field("fail", description="What a clash does to the step.")
    disposable: tuple[str, ...] = Field(
        ("__pycache__", "cwl/outdir", "cwl/tmpdir", "/.snakemake", "/_yadage"),
        description="Paths that never clash, and that no step waits for while they change.",
    )
    append: tuple[str, ...] = Field((), description="Files to which parallel steps add. Every tail is kept.")
    read_only: tuple[str, ...] = Field(
        (), description="Large inputs that steps only read. They are never copied."
    )
    leave_on_cluster: tuple[Annotated[str, AfterValidator(checked_pattern)], ...] = Field(
        (), description="Results that stay on the cluster, with a placeholder in the workspace."
    )
    sync_timeout: float = Field(120, gt=0, description="Seconds to wait for files that are late.")
    fixed_wait: float | None = Field(None, ge=0, description="Wait this many seconds, and trust no sizes.")
    keep_failed: float = Field(7 * 86400, ge=0, description="Seconds that a failed job's folder is kept.")

    rules: tuple[Rule, ...] = Field((), description="Needs by step name. Later rules win.")
    caps: Caps | None = Field(None, description="The most that a step may ask for.")
    packing: Packing | None = Field(None, description="Run many short steps in one allocation.")
    retries: Retries | None = Field(None, description="Run a step again after certain ends.")
    container: Literal["apptainer", "none"] = Field("apptainer", description="`none` ignores images.")
    gpu_driver: Literal["nv", "rocm"] = Field("nv", description="The runtime's flag for steps with GPUs.")
    binds: tuple[Bind, ...] = Field((), description="Folders of the node for containers: /from:/to:ro.")
    poll_interval: float = Field(30, gt=0, description="Seconds between looks at the queue.")
    refusal_timeout: float = Field(
        300, gt=0, description="Seconds that a job may be refused or blocked for a reason that may not pass."
    )
    arrays: bool = Field(True, description="Submit steps that arrive together as one job array.")
    image_map: dict[str, str] = Field({}, description="Image names, and what to use in their place.")
    cache: CacheSettings = Field(CacheSettings(), description="The cache of images and large inputs.")

    @property
    @abstractmethod
    def scheduler(self) -> Scheduler: ...

    @property
    def is_carried(self) -> bool:
        """The nodes do not see remote_root, so the scheduler carries each step's files."""
        return False

    @property
    def uses_images(self) -> bool:
        return self.container != "none"

    def surroundings(self, image: str) -> Mapping[str, str]:
        if not (image and self.uses_images):
            return {"setup": self.setup}
        mapped = mapped_image(image, self.image_map)
        return {"setup": self.setup, "binds": "\n".join(self.binds), "image_map": mapped * (mapped != image)}

    @property
    def pool_starts_container(self) -> bool:
        return self.container not in ("apptainer", "none")

    def carries_image(self, name: str) -> bool:
        """For a container that the pool starts: whether that may be a file on the login node."""
        return False

    @field_validator("append")
    @classmethod
    def _plain_paths(cls, paths: tuple[str, ...]) -> tuple[str, ...]:
        for path in paths:
            if {"", ".", ".."} & set(path.split("/")) or re.search(r"[\x00-\x1f*?]", path):
                raise ValueError(
                    f"write {path!r} as a path from the workspace down, like logs/all, with no wildcard"
                )
        return paths

    @field_validator("remote_root", "node_scratch")
    @classmethod
    def _folder(cls, value: str) -> str:
        if found := NOT_IN_ROOT.search(value):
            raise ValueError(f"choose a folder without {found[0]!r} in its path")
        return value


class CarryingSettings(BatchSettings):
    """For a scheduler that can carry files to its nodes, and start containers there."""

    shared_disk: bool = Field(False, description="Whether the nodes see remote_root.")
    container: Literal["apptainer", "pool", "none"] = Field(  # type: ignore[assignment]
        "apptainer", description="With `pool`, the scheduler starts it. `none` ignores images."
    )

    @property
    def is_carried(self) -> bool:
        return not self.shared_disk

    @model_validator(mode="after")
    def _fits_the_disks(self) -> Self:
        if self.pool_starts_container and self.shared_disk:
            raise ValueError("a container that the pool starts does not see remote_root; drop shared_disk")
        if self.pool_starts_container and self.binds:
            raise ValueError("with container: pool, only the pool can bind folders; drop binds")
        if self.is_carried and self.packing:
            raise ValueError("packing needs shared_disk: true, since its steps are claimed in remote_root")
        if self.is_carried and self.isolation in ("overlay", "readonly"):
            raise ValueError(f"isolation: {self.isolation} needs shared_disk: true; a carried view is a copy")
        return self
