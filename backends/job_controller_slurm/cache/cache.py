"""The cache as the backend uses it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from job_controller.backend import BackendContext, ControllerError, Job
from job_controller_slurm.cluster import Cluster


class Image(NamedTuple):
    path: str
    workdir: str


class LargeFile(NamedTuple):
    path: bytes
    size: int
    mode: int
    sha256: str


class Cache:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster

    def image(self, reference: str, jobs: Sequence[Job]) -> Image | None:
        raise ControllerError(f"The image {reference!r} is not in image_map. Add it there.")

    def deliver(
        self,
        files: Sequence[LargeFile],
        incoming: str,
        upload: Callable[[Sequence[bytes]], None],
        abandoned: Callable[[], bool],
    ) -> None:
        upload([file.path for file in files])

    def release(self, jobs: Sequence[Job]) -> None:
        pass

    def close(self) -> None:
        pass
