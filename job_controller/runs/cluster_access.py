"""The clusters' files, for an engine that looks at them before there is a controller, or beside one."""

import atexit
import os
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from job_controller.backend import Backend
from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.engines.limits import MOST_STEPS
from job_controller.engines.self_resuming import Clusters, SelfResumingWorkflow, Site
from job_controller.runs.backends import LOCAL
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import last_run
from job_controller.watching.detached import detached_backend
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher, lost_among
from job_controller.workspace.left_results.placeholders import placeholders_in, placeholders_under
from job_controller.workspace.left_results.store import RemoteResultStore


@dataclass(eq=False)
class ClusterAccess(Clusters):
    """It logs in at first need, and can be sent to another process until then."""

    config: Config
    forced: str
    """From --backend."""

    def site(self, backend: str) -> Site:
        name = self.config.backend_name(self.forced or backend)
        if self.config.backends[name].type == LOCAL:
            return Site(name, is_this_machine=True)
        found = _opened(self, name)
        return Site(name, stages=isinstance(found, RemoteResultStore))

    def shared_folders(self, site: str, *, has_image: bool) -> Iterable[str]:
        return self._store(site).shared_folders(has_image=has_image)

    def list_files(self, site: str, pattern: str, *, deep: bool = False) -> Mapping[str, str]:
        return _opened(self, site).list_files(pattern, deep=deep, limit=MOST_STEPS)

    def checksums(self, site: str, sizes: Mapping[str, int]) -> Mapping[str, str]:
        return self._store(site).checksums(sizes)

    def bring(self, workspace: Path, paths: Iterable[str]) -> None:
        fetcher = RemoteResultFetcher(workspace=workspace, backends=self._configured)
        fetcher.bring(placeholders_under(workspace, paths))

    def lost_results(self, workspace: Path) -> list[str]:
        return sorted(map(os.fsdecode, lost_among(placeholders_in(workspace), self._configured)))

    def _configured(self, name: str) -> Backend | None:
        return _opened(self, name) if name in self.config.backends else None

    def _store(self, site: str) -> RemoteResultStore:
        found = _opened(self, site)
        assert isinstance(found, RemoteResultStore)
        return found


def check_workflow(
    analysis: Analysis, config: Config, forced: str, workspace: Path, *, resumes: bool = False
) -> None:
    if isinstance(analysis.workflow, SelfResumingWorkflow):
        earlier = last_run(Home.of_run(config.state_dir, workspace)) if resumes else None
        analysis.workflow.clusters = ClusterAccess(config, forced or (earlier.backend if earlier else ""))
    analysis.workflow.check(analysis.parameters, workspace)


@cache
def _opened(access: ClusterAccess, name: str) -> Backend:
    atexit.register((held := ExitStack()).close)
    return held.enter_context(detached_backend(access.config, name, str(uuid.uuid4())))
