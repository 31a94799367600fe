"""Images and environments for jobs: from the cache at once, else got in the background."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from job_controller.backend import BackendContext, Job, State, TransientError
from job_controller.toolkit import Database
from job_controller_agent.login.cache import release
from job_controller_batch.staging.cache.store import Store
from job_controller_batch.staging.cache.tasks import Filling, Found, Jobs

BRIEF_WAIT = 2.0
_MIGRATIONS = ("CREATE TABLE holders (job TEXT PRIMARY KEY)",)


@dataclass
class _Wish:
    """The jobs that wait for one entry, and their folders."""

    folders: dict[str, str]
    filling: Filling[Any] | None = None
    referred: set[str] = field(default_factory=set)
    settled: threading.Event = field(default_factory=threading.Event)


class Wanted:
    def __init__(self, store: Store, context: BackendContext, added: Callable[[], None]) -> None:
        self._store = store
        self._context = context
        self._added = added
        self._lock = threading.Lock()
        self._wishes: dict[str, _Wish] = {}
        self._outcomes: dict[str, dict[str, Any]] = {}
        """By job and by name, what was found or the error."""
        self._database_path = context.folder / "cache.sqlite"
        self._database: Database | None = None
        self._closing = threading.Event()

    def get(self, name: str, make: Callable[[Jobs], Filling[Found]], jobs: Sequence[Job]) -> Found | None:
        found: Found | None = self._outcome(name, jobs)
        if found:
            return found
        folders = {job.id: self._store.cluster.layout.folder_of(job) for job in jobs}
        with self._holders().transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO holders VALUES (?)", [(job.id,) for job in jobs])
        if name not in self._wishes and (found := make(lambda: folders).look()):
            return found
        with self._lock:
            if name not in self._wishes:
                self._wishes[name] = _Wish(folders)
                threading.Thread(target=self._fill, args=(name, make), name="fill cache", daemon=True).start()
            wish = self._wishes[name]
            wish.folders.update(folders)
        wish.settled.wait(BRIEF_WAIT)
        return cast(Found | None, self._outcome(name, jobs))

    def doing(self, name: str) -> str:
        wish = self._wishes.get(name)
        return wish.filling.doing if wish and wish.filling else ""

    def release(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            for job in jobs:
                self._outcomes.pop(job.id, None)
        if not self._database_path.exists():
            return
        holders = self._holders()
        ids = [job.id for job in jobs if holders.query("SELECT 1 FROM holders WHERE job = ?", (job.id,))]
        if ids:
            self._store.call(release, ids)
            with holders.transaction() as connection:
                connection.executemany("DELETE FROM holders WHERE job = ?", [(job_id,) for job_id in ids])

    def close(self) -> None:
        self._closing.set()
        with self._lock:
            if self._database:
                self._database.close()

    def _holders(self) -> Database:
        with self._lock:
            if self._closing.is_set():
                raise TransientError("The controller is closing.")
            self._database = self._database or Database(self._database_path, _MIGRATIONS, durable=False)
            return self._database

    def _outcome(self, name: str, jobs: Sequence[Job]) -> Any:
        """What the last try came to. A job that joined after it has no reference yet, so all ask again."""
        with self._lock:
            outcomes = [self._outcomes.get(job.id, {}).pop(name, None) for job in jobs]
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes[0] if len(set(outcomes)) == 1 else None

    def _fill(self, name: str, make: Callable[[Jobs], Filling[Any]]) -> None:
        wish = self._wishes[name]

        def waiting() -> dict[str, str]:
            with self._lock:
                folders = dict(wish.folders)
            folders = {job: folder for job, folder in folders.items() if self._still_waits(job)}
            wish.referred = set(folders)
            return folders

        wish.filling = make(waiting)
        try:
            outcome = wish.filling.complete(self._closing)
            self._added()
        except Exception as error:
            outcome = error
        with self._lock:
            for job_id in wish.referred:
                self._outcomes.setdefault(job_id, {})[name] = outcome
            del self._wishes[name]
        wish.settled.set()

    def _still_waits(self, job_id: str) -> bool:
        return self._context.job(job_id).state in (State.ACCEPTED, State.SUBMITTING)
