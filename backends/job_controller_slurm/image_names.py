"""What an image's name stands for. No I/O."""

import os
from collections.abc import Mapping

from job_controller.backend import ControllerError
from job_controller_slurm.cache.references import parse_reference


def mapped(name: str, image_map: Mapping[str, str]) -> str:
    """A key fits every spelling of its image: `ubuntu` is `docker.io/library/ubuntu:latest`."""
    if name in image_map:
        return image_map[name]
    return next((image_map[key] for key in image_map if _in_full(key) == _in_full(name)), name)


def path_of(name: str, workspace: str) -> str | None:
    """None for an image in a registry. A SIF file with a relative path is the workspace's, as in REANA."""
    if name.startswith(("/", "~/")):
        return name
    return os.path.join(workspace, name) if name.endswith(".sif") and "://" not in name else None


def _in_full(name: str) -> str:
    try:
        return str(parse_reference(name))
    except ControllerError:
        return name
