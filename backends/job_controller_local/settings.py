"""The keys of a `local` backend in the config."""

import os
from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from job_controller.backend import BackendSettings
from job_controller.toolkit import mapped_image


class LocalSettings(BackendSettings):
    max_jobs: int | None = Field(
        default_factory=lambda: max(8, os.cpu_count() or 1),
        ge=1,
        description="Steps that run at once; the rest wait.",
    )
    runtime: Literal["auto", "apptainer", "singularity", "podman", "docker", "none"] = Field(
        "auto", description="`auto` takes the first that can run the image. `none` is the host."
    )
    image_map: dict[str, str] = Field(
        {}, description="From an image's name to a .sif file, an unpacked folder or another name."
    )

    @property
    def uses_images(self) -> bool:
        return self.runtime != "none"

    def surroundings(self, image: str) -> Mapping[str, str]:
        mapped = mapped_image(image, self.image_map)
        return {"image_map": mapped} if self.uses_images and mapped != image else {}
