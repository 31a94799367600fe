"""Looks at the cache, and removes entries that are not in use."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from job_controller.backend import ControllerError
from job_controller_agent.login.cache import CacheEntry, Use, evict, list_entries, sweep_cache
from job_controller_batch.scheduler import Listing, Phase
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.settings import CacheSettings
from job_controller_batch.staging.cache.store import PIN_PREFIX, Store

LEFTOVER_SECONDS = 3600

logger = logging.getLogger(__name__)


@dataclass
class Queue:
    """The scheduler's jobs, as far as references need them."""

    own_account: str
    own_jobs: Listing
    accounts: set[str] | None
    """Those that have jobs. None if some may be hidden."""

    @cached_property
    def _live(self) -> set[str]:
        return {e.token for e in self.own_jobs.entries if e.phase is not Phase.ENDED or e.stays_listed}

    def may_hold(self, use: Use) -> bool:
        if self.own_jobs.other_lines and not self.own_jobs.phases:
            return True  # no line can be read, and names may have been cut short
        if any(token in self._live or self.own_jobs.unread_line(token) for token in use.tokens if token):
            return True
        # Another account's tokens cannot be read, so any job of that account counts, seen or hidden.
        return use.account != self.own_account and (self.accounts is None or use.account in self.accounts)


def is_live(use: Use, settings: CacheSettings, queue: Queue | None) -> bool:
    """With no queue, because the scheduler did not answer, every job may be in it."""
    if not use.tokens:
        return (use.name.startswith(PIN_PREFIX) or use.starting) and use.age < settings.lock_lease
    return use.age <= settings.reference_lease or queue is None or queue.may_hold(use)


def surplus(entries: Sequence[CacheEntry], in_use: set[str], limit: int) -> list[CacheEntry]:
    """Of entries in the order of their last use, those that go. One whose data was purged always does."""
    excess = sum(entry.size for entry in entries) - limit
    going = []
    for entry in entries:
        if entry.name not in in_use and (excess > 0 or not entry.size):
            going.append(entry)
            excess -= entry.size
    return going


class CacheSnapshot:
    """The cache at one moment. Whatever changes afterwards, `prune` removes nothing that is in use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.entries = store.call(list_entries)
        self.size = sum(entry.size for entry in self.entries)

    def in_use(self) -> set[str]:
        settings = self._store.settings
        uses = [(entry.name, use) for entry in self.entries for use in entry.uses]
        depends_on_queue = any(use.tokens and use.age > settings.reference_lease for _, use in uses)
        queue = self._queue() if depends_on_queue else None
        return {name for name, use in uses if is_live(use, settings, queue)}

    def surplus(self, limit: int) -> list[CacheEntry]:
        if self.size <= limit and all(entry.size for entry in self.entries):
            return []
        return surplus(self.entries, self.in_use(), limit)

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
            shows_all = client.ask(scheduler.shows_everyones_jobs())
            accounts = client.ask(scheduler.accounts_with_jobs()) if shows_all else None
            return Queue(client.user, client.queue("", {}), accounts)
        except ControllerError as error:
            logger.warning("No reference in the cache expires. %s", error)
            return None
