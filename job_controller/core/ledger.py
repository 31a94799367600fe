"""The one writer of job states."""

import logging
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from job_controller.core.jobs import Job, Report
from job_controller.core.journal import Journal
from job_controller.core.logs import printable

Listener = Callable[[Sequence[Job]], None]

logger = logging.getLogger(__name__)


class Ledger:
    """A change goes to the journal first, then to memory, then to the listeners. Reads never wait."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._jobs = {job.id: job for job in journal.jobs()}
        self._live = {job.id: job for job in self._jobs.values() if not job.state.is_final}
        self._listeners: list[Listener] = []
        self._changed = threading.Condition()

    def get(self, job_id: str) -> Job:
        return self._jobs[job_id]

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def live(self) -> list[Job]:
        return list(self._live.values())

    def live_count(self) -> int:
        return len(self._live)

    def subscribe(self, listener: Listener) -> None:
        """The listener gets every job now, then every change in order. It must return at once."""
        with self._changed:
            self._listeners.append(listener)
            listener(self.all())

    def add(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            self._journal.add(jobs)
            self._announce(jobs)

    def apply(self, reports: Iterable[Report]) -> None:
        with self._changed:
            now = time.time()
            updated: dict[str, Job] = {}
            for report in reports:
                job = updated.get(report.job_id) or self._jobs[report.job_id]
                updated[job.id] = job.after(report, now)
            self._store([job for job in updated.values() if job != self._jobs[job.id]])

    def mark_released(self, job_ids: Iterable[str]) -> None:
        with self._changed:
            jobs = (self._jobs[job_id] for job_id in job_ids)
            self._store([replace(job, released=True) for job in jobs if job.state.is_final])

    def wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, timeout)

    def _store(self, jobs: Sequence[Job]) -> None:
        if jobs:
            self._journal.update(jobs)
            self._announce(jobs)

    def _announce(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            earlier = self._jobs.get(job.id)
            if earlier is None or earlier.state is not job.state:
                level = logging.INFO if job.state.is_final else logging.DEBUG
                fields = {"job_id": job.id, "backend": job.spec.backend, "state": job.state.value}
                words = (job.id, job.spec.name, job.state, printable(job.reason))
                logger.log(level, "Job %s (%r) is %s. %s", *words, extra={"fields": fields})
            self._jobs[job.id] = job
            if job.state.is_final:
                self._live.pop(job.id, None)
            else:
                self._live[job.id] = job
        for listener in self._listeners:
            try:
                listener(jobs)
            except Exception:
                # The change is on disk, so the other listeners must still hear of it.
                logger.exception("A listener to job changes failed")
        self._changed.notify_all()
