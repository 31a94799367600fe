"""Looks at the cache, and removes entries that are not in use."""

import logging

from job_controller.backend import ControllerError
from job_controller_agent.login.cache import CacheEntry, evict, list_entries, sweep_cache
from job_controller_batch.staging.cache import contents
from job_controller_batch.staging.cache.contents import Queue
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.store import Store

LEFTOVER_SECONDS = 3600

logger = logging.getLogger(__name__)


class CacheSnapshot:
    """The cache at one moment. Whatever changes afterwards, `prune` removes nothing that is in use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.entries = store.call(list_entries)
        self.size = sum(entry.size for entry in self.entries)

    def in_use(self) -> set[str]:
        settings = self._store.settings
        queue = self._queue() if contents.depends_on_queue(self.entries, settings) else None
        return {
            entry.name
            for entry in self.entries
            if any(contents.is_live(use, settings, queue) for use in entry.uses)
        }

    def surplus(self, limit: int) -> list[CacheEntry]:
        if self.size <= limit and all(entry.size for entry in self.entries):
            return []
        return contents.surplus(self.entries, self.in_use(), limit)

    def prune(self, locks: Locks, limit: int) -> list[CacheEntry]:
        """Returns what this call removed. Others that prune now choose the same entries."""
        self._store.call(sweep_cache, max(LEFTOVER_SECONDS, 60 * self._store.settings.lock_lease))
        return [entry for entry in self.surplus(limit) if self._evict(locks, entry)]

    def _evict(self, locks: Locks, entry: CacheEntry) -> bool:
        ended = {use.name: use.mtime_ns for use in entry.uses}
        with locks.holding([entry.name], locks.silences()) as hold:
            return bool(hold.names and self._store.call(evict, hold.holder, entry.name, ended))

    def _queue(self) -> Queue | None:
        client, scheduler = self._store.cluster.client, self._store.cluster.scheduler
        try:
            if jobs := client.ask(scheduler.everyones_jobs()):
                return Queue(client.user, jobs, client.ask(scheduler.shows_everyones_jobs()))
            problem = "Its answer cannot be read."
        except ControllerError as error:
            problem = str(error)
        logger.warning(
            "No reference in the cache expires, since %s failed. %s", scheduler.queue_program, problem
        )
        return None
