"""Images for jobs: from the cache at once, else pulled in the background."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from job_controller.backend import BackendContext, Job, State, TransientError
from job_controller.toolkit import Database, Reference
from job_controller_agent.login.cache_images import Image, release_images
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.pulls import Pull
from job_controller_batch.staging.cache.store import Store

BRIEF_WAIT = 2.0
_MIGRATIONS = ("CREATE TABLE holders (job TEXT PRIMARY KEY)",)


@dataclass
class _Wish:
    """The jobs that wait for one image, and their folders."""

    folders: dict[str, str]
    referred: set[str] = field(default_factory=set)
    settled: threading.Event = field(default_factory=threading.Event)


class Images:
    def __init__(
        self, store: Store, locks: Locks, context: BackendContext, added: Callable[[], None]
    ) -> None:
        self._store = store
        self._locks = locks
        self._context = context
        self._added = added
        self._lock = threading.Lock()
        self._wishes: dict[Reference, _Wish] = {}
        self._outcomes: dict[str, Image | Exception] = {}
        self._database_path = context.folder / "cache.sqlite"
        self._database: Database | None = None
        self._closing = threading.Event()

    def get(self, reference: Reference, jobs: Sequence[Job]) -> Image | None:
        if image := self._outcome(jobs):
            return image
        folders = {job.id: self._store.cluster.layout.folder_of(job) for job in jobs}
        with self._holders().transaction() as connection:
            connection.executemany("INSERT OR IGNORE INTO holders VALUES (?)", [(job.id,) for job in jobs])
        if reference not in self._wishes:
            image = Pull(self._store, self._locks, reference, lambda: folders).look()
            if image:
                return image
        with self._lock:
            if reference not in self._wishes:
                self._wishes[reference] = _Wish(folders)
                threading.Thread(target=self._pull, args=(reference,), name="pull", daemon=True).start()
            wish = self._wishes[reference]
            wish.folders.update(folders)
        wish.settled.wait(BRIEF_WAIT)
        return self._outcome(jobs)

    def release(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            for job in jobs:
                self._outcomes.pop(job.id, None)
        if not self._database_path.exists():
            return
        holders = self._holders()
        ids = [job.id for job in jobs if holders.query("SELECT 1 FROM holders WHERE job = ?", (job.id,))]
        if ids:
            self._store.call(release_images, ids)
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

    def _outcome(self, jobs: Sequence[Job]) -> Image | None:
        """What the last pull came to. A job that joined after it has no reference yet, so all ask again."""
        with self._lock:
            outcomes = [self._outcomes.pop(job.id, None) for job in jobs]
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes[0] if len(set(outcomes)) == 1 and isinstance(outcomes[0], Image) else None

    def _pull(self, reference: Reference) -> None:
        wish = self._wishes[reference]

        def waiting() -> dict[str, str]:
            with self._lock:
                folders = dict(wish.folders)
            folders = {job: folder for job, folder in folders.items() if self._still_waits(job)}
            wish.referred = set(folders)
            return folders

        outcome: Image | Exception
        try:
            outcome = Pull(self._store, self._locks, reference, waiting).complete(self._closing)
            self._added()
        except Exception as error:
            outcome = error
        with self._lock:
            self._outcomes.update(dict.fromkeys(wish.referred, outcome))
            del self._wishes[reference]
        wish.settled.set()

    def _still_waits(self, job_id: str) -> bool:
        return self._context.job(job_id).state in (State.ACCEPTED, State.SUBMITTING)
