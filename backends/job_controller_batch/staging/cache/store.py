"""The cache on one cluster: its settings, its place, and the operations on it."""

from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.cache import CacheOperations
from job_controller_batch.staging.cache.layout import CacheLayout


class Store(CacheOperations):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = cluster.settings.cache
        group, timeout = self.settings.group or "", cluster.settings.command_timeout
        super().__init__(cluster.shell, lambda: self.layout.folder, group, timeout)

    @property
    def layout(self) -> CacheLayout:
        return CacheLayout.within(self.cluster.layout, self.settings.group)
