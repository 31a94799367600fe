"""What the cache holds, which of it is in use, and what goes to keep a limit. No I/O."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from job_controller_agent.login.cache import CacheEntry, Use
from job_controller_batch.scheduler import EveryonesJobs
from job_controller_batch.staging.cache.layout import CacheLayout
from job_controller_batch.staging.cache.settings import CacheSettings


@dataclass(frozen=True)
class Queue:
    """The scheduler's jobs, as far as references need them."""

    own_account: str
    jobs: EveryonesJobs
    shows_all_accounts: bool

    def may_hold(self, use: Use) -> bool:
        if not self.jobs.tokens.isdisjoint(use.tokens):
            return True
        # Another account's tokens cannot be read, so any job of that account counts, seen or hidden.
        is_foreign = use.account != self.own_account
        return is_foreign and (use.account in self.jobs.accounts or not self.shows_all_accounts)


def depends_on_queue(entries: Iterable[CacheEntry], settings: CacheSettings) -> bool:
    return any(use.tokens and use.age > settings.reference_lease for e in entries for use in e.uses)


def is_live(use: Use, settings: CacheSettings, queue: Queue | None) -> bool:
    """With no queue, because the scheduler did not answer, every job may be in it."""
    if not use.tokens:
        is_pin = use.name.startswith(CacheLayout.PIN_PREFIX)
        return (is_pin or use.starting) and use.age < settings.lock_lease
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
