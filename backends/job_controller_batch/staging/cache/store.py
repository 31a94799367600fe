"""The cache on one cluster, and every name in it. Its folder holds:

    entries/NAME/data          beside it `label` and `used`, and for an image `workdir`, `sum` and `stamp`
    entries/conda-*/data-*     an environment; beside it `paths`, `size` and `stamp`
    entries/NAME/refs/ID       one for each user of the entry, with the path of its job folder or jobs folder
    locks/NAME/HOLDER/beat     the holder's counter; beside it the parts of an entry that is about to appear
    tags/NAME                  the entry that a tag stood for when it was last looked up
    work/                      pulls and builds in progress, and what is being removed
    clock                      touched to read the file system's time

The agent adds the login node's architecture to the names of images, tags and environments.
"""

from collections.abc import Callable
from typing import Concatenate

from job_controller_agent.login.cache import Place
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import Arguments, Result

VERSION = 1
PIN_PREFIX = "pull-"
"""Starts the name of a task's holder, and of the reference that it leaves until jobs take theirs."""


class Store:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.settings = cluster.settings.cache

    @property
    def place(self) -> Place:
        # With the version in the name, controllers of two versions can share a cluster.
        layout, group, name = self.cluster.layout, self.settings.group or "", f"cache-v{VERSION}"
        return Place(f"{layout.root}/{name}-{group}" if group else f"{layout.private}/{name}", group)

    def call(
        self,
        function: Callable[Concatenate[Place, Arguments], Result],
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        return self.cluster.call(function, self.place, *arguments, **keywords)


def digest_in(name: str) -> str:
    return name.split("-")[1]
