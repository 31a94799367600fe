"""`cache` and `gc`."""

import os
import posixpath
import uuid
from collections.abc import Sequence
from contextlib import closing

from job_controller.backend import BackendSettings
from job_controller.upkeep import LEFT_RESULTS, Stored, Upkeep
from job_controller_agent.login.cache import CacheEntry
from job_controller_agent.login.gc import Folder, gc_remove, gc_survey, remove_old_agents
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import Layout
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.pruning import CacheSnapshot
from job_controller_batch.staging.cache.store import Store, digest_in


class BatchUpkeep(Upkeep):
    @classmethod
    def list_cache(cls, settings: BackendSettings) -> Sequence[Stored]:
        with _connected(settings) as cluster:
            survey = CacheSnapshot(Store(cluster))
            in_use = survey.in_use()
            return [_stored(entry, entry.name in in_use) for entry in survey.entries]

    @classmethod
    def prune_cache(cls, settings: BackendSettings, max_size: int, dry_run: bool) -> Sequence[Stored]:
        with _connected(settings) as cluster:
            store = Store(cluster)
            survey = CacheSnapshot(store)
            locks = Locks(store, uuid.uuid4().hex, store.settings.lock_lease)
            going = survey.surplus(max_size) if dry_run else survey.prune(locks, max_size)
            return [_stored(entry, False) for entry in going]

    @classmethod
    def collect_garbage(
        cls,
        settings: BackendSettings,
        idle_seconds: float,
        dry_run: bool,
        *,
        workspace: str | None = None,
        left_too: bool = False,
    ) -> Sequence[Stored]:
        def is_due(folder: Folder) -> bool:
            if workspace is None:
                return folder.idle_seconds >= idle_seconds
            is_its = bool(folder.workspace) and os.path.realpath(folder.workspace) == workspace
            return is_its and (not idle_seconds or folder.idle_seconds >= idle_seconds)

        def stays(folder: Folder) -> bool:
            return folder.has_unfetched_jobs or (folder.has_left_results and not left_too)

        with _connected(settings) as cluster:
            layout = cluster.layout
            found = [
                _stored_folder(folder, layout, stays(folder))
                for folder in cluster.call(gc_survey, layout.folders)
                if folder.path != layout.controller and is_due(folder)
                if dry_run or stays(folder) or cluster.call(gc_remove, layout.folders, folder)
            ]
            if not dry_run and workspace is None:
                cluster.call(remove_old_agents, layout.folders, cluster.agent.name)
            return found


def _connected(settings: BackendSettings) -> closing[Cluster]:
    assert isinstance(settings, BatchSettings)
    return closing(Cluster(settings, "upkeep"))


def _stored(entry: CacheEntry, in_use: bool) -> Stored:
    prefix = entry.name.partition("-")[0]
    return Stored(
        kind={"file": "input", "built": "image"}.get(prefix, prefix),
        id=digest_in(entry.name),
        name=entry.label,
        size=entry.size,
        idle_seconds=round(entry.idle, 3),
        in_use=in_use,
    )


def _stored_folder(folder: Folder, layout: Layout, in_use: bool) -> Stored:
    kind = "workspace" if posixpath.dirname(folder.path) == layout.workspaces else "controller"
    return Stored(
        kind=LEFT_RESULTS if folder.has_left_results and not folder.has_unfetched_jobs else kind,
        id=posixpath.basename(folder.path),
        name=folder.workspace,
        size=folder.size,
        idle_seconds=round(folder.idle_seconds, 3),
        in_use=in_use,
    )
