"""The cache on one cluster: its settings, its place, and the operations on it."""

from collections.abc import Callable
from typing import Concatenate

from job_controller_agent.login.cache import Place
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import Arguments, Result
from job_controller_batch.staging.cache.layout import CacheLayout


class Store:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = cluster.settings.cache

    @property
    def layout(self) -> CacheLayout:
        return CacheLayout.within(self.cluster.layout, self.settings.group)

    @property
    def place(self) -> Place:
        return Place(self.layout.folder, self.settings.group or "")

    def call(
        self,
        function: Callable[Concatenate[Place, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        return self.cluster.call(function, self.place, *arguments, **keywords)
