"""Calls the cache's shell functions."""

from job_controller_slurm.cache.layout import CacheLayout
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.remote.shell import Argument

SLOWEST_DISK = 5_000_000  # bytes a second


class Store:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = cluster.settings.cache

    @property
    def layout(self) -> CacheLayout:
        return CacheLayout.within(self.cluster.layout, self.settings.group)

    def call(self, function: str, *arguments: Argument, data: bytes = b"", size: int = 0) -> bytes:
        """`size` is the number of bytes that the function may have to read or remove."""
        return self.cluster.shell.call(
            "use the cache",
            "in_cache",
            self.layout.folder,
            self.settings.group or "",
            function,
            *arguments,
            data=data,
            timeout=2 * self.cluster.settings.command_timeout + size / SLOWEST_DISK,
        )
