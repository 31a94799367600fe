"""What the cache holds, which of it is in use, and what goes to keep a limit. No I/O."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from job_controller_batch.login_node.cache import SurveyRecord
from job_controller_batch.scheduler import EveryonesJobs
from job_controller_batch.staging.cache.layout import CacheLayout
from job_controller_batch.staging.cache.settings import CacheSettings


@dataclass
class Use:
    """A reference to an entry: a job's to its image, a workspace's to an input, or a pull's pin."""

    name: str = ""
    mtime: str = ""
    age: float = 0
    account: str = ""
    tokens: list[str] = field(default_factory=list)
    """One for each job that is not known to be fetched; empty if we can read none."""
    starting: bool = False
    """The workspace has had no job since it got the input."""


@dataclass
class Entry:
    name: str
    size: int = 0
    idle: float = 0
    label: str = ""
    uses: dict[str, Use] = field(default_factory=lambda: defaultdict(Use))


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


def parse_survey(survey: Iterable[SurveyRecord]) -> list[Entry]:
    """Least recently used first."""
    entries: dict[str, Entry] = {}
    now = 0.0
    for kind, path, value, account in survey:
        if kind == "now":
            now = float(value)
            continue
        name, last = path.partition("/")[0], path.rpartition("/")[2]
        entry = entries.setdefault(name, Entry(name))
        match kind:
            case "data":
                entry.size += int(value)
            case "used":  # the folder's own time comes first, and stands if the file was purged
                entry.idle = max(0, now - float(value))
            case "label":
                entry.label = value
            case "reference":
                entry.uses[last] = Use(last, value, now - float(value), account)
            case "starting":
                entry.uses[last].starting = True
            case "job":
                entry.uses[last].tokens.append(value)
    return sorted(entries.values(), key=lambda entry: -entry.idle)


def depends_on_queue(entries: Iterable[Entry], settings: CacheSettings) -> bool:
    return any(use.tokens and use.age > settings.reference_lease for e in entries for use in e.uses.values())


def is_live(use: Use, settings: CacheSettings, queue: Queue | None) -> bool:
    """With no queue, because the scheduler did not answer, every job may be in it."""
    if not use.mtime:
        return True  # made during the survey
    if not use.tokens:
        is_pin = use.name.startswith(CacheLayout.PIN_PREFIX)
        return (is_pin or use.starting) and use.age < settings.lock_lease
    return use.age <= settings.reference_lease or queue is None or queue.may_hold(use)


def surplus(entries: Sequence[Entry], in_use: set[str], limit: int) -> list[Entry]:
    """Of entries in the order of their last use, those that go. One whose data was purged always does."""
    excess = sum(entry.size for entry in entries) - limit
    going = []
    for entry in entries:
        if entry.name not in in_use and (excess > 0 or not entry.size):
            going.append(entry)
            excess -= entry.size
    return going
