"""The Slurm backend's side of `cache` and `gc`."""

import uuid
from collections.abc import Sequence
from contextlib import closing

from job_controller.backend import BackendSettings
from job_controller.upkeep import Stored, Upkeep
from job_controller_slurm.cache import garbage
from job_controller_slurm.cache.contents import Entry
from job_controller_slurm.cache.layout import CacheLayout
from job_controller_slurm.cache.locks import Locks
from job_controller_slurm.cache.pruning import Survey
from job_controller_slurm.cache.store import Store
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.settings import SlurmSettings


class SlurmUpkeep(Upkeep):
    @classmethod
    def list_cache(cls, settings: BackendSettings) -> Sequence[Stored]:
        with _connected(settings) as cluster:
            survey = Survey(Store(cluster))
            in_use = survey.in_use()
            return [_stored(entry, entry.name in in_use) for entry in survey.entries]

    @classmethod
    def prune_cache(cls, settings: BackendSettings, max_size: int, dry_run: bool) -> Sequence[Stored]:
        with _connected(settings) as cluster:
            store = Store(cluster)
            survey = Survey(store)
            locks = Locks(store.call, uuid.uuid4().hex, store.settings.lock_lease)
            going = survey.surplus(max_size) if dry_run else survey.prune(locks, max_size)
            return [_stored(entry, False) for entry in going]

    @classmethod
    def collect_garbage(
        cls, settings: BackendSettings, idle_seconds: float, dry_run: bool
    ) -> Sequence[Stored]:
        with _connected(settings) as cluster:
            return [
                folder.stored
                for folder in garbage.idle_folders(cluster, idle_seconds)
                if dry_run or folder.stored.in_use or garbage.remove(cluster, folder)
            ]


def _connected(settings: BackendSettings) -> closing[Cluster]:
    assert isinstance(settings, SlurmSettings)
    return closing(Cluster(settings, "upkeep"))


def _stored(entry: Entry, in_use: bool) -> Stored:
    return Stored(
        kind=CacheLayout.kind(entry.name),
        id=CacheLayout.digest(entry.name),
        name=entry.label,
        size=entry.size,
        idle_seconds=round(entry.idle, 3),
        in_use=in_use,
    )
