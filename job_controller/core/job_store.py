"""A controller's jobs, in memory and in the journal. It is the one writer of their states."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from job_controller.core.jobs import Job, JobSpec, Report
from job_controller.core.journal import Journal
from job_controller.core.logs import printable
from job_controller.core.states import State

Listener = Callable[[Sequence[Job]], None]

REMEMBERED_REMOVALS = 100_000

logger = logging.getLogger(__name__)


class JobStore:
    """A change goes to the journal first, then to memory, then to the listeners. Reads never wait."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._jobs = {job.id: job for job in journal.jobs()}
        self._live = {job.id: job for job in self._jobs.values() if not job.state.is_final}
        self._held_back = {job.id: job for job in self._live.values() if _comes_after(job)}
        self._removed: OrderedDict[str, None] = OrderedDict()
        self._listeners: list[Listener] = []
        self._changed = threading.Condition()

    def get(self, job_id: str) -> Job:
        return self._jobs[job_id]

    def get_or_stand_in(self, job_id: str) -> Job:
        """A backend that has been idle may still ask about its last jobs after they were removed."""
        try:
            return self._jobs[job_id]
        except KeyError:
            if job_id not in self._removed:
                raise
        spec = JobSpec(name="", workspace="", image="", command="")
        return Job(id=job_id, spec=spec, state=State.STOPPED, released=True)

    def awaited_by(self, job: Job) -> list[Job]:
        """The jobs that it comes after, and that have not finished."""
        ids = _comes_after(job)
        return [
            other for each in ids if (other := self._jobs.get(each)) and other.state is not State.FINISHED
        ]

    def all(self) -> list[Job]:
        return list(self._jobs.values())

    def live(self) -> list[Job]:
        return list(self._live.values())

    def held_back(self) -> list[Job]:
        """Those that come after others, and are not submitted yet. Oldest first."""
        return list(self._held_back.values())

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
            self._save([job for job in updated.values() if job != self._jobs[job.id]])

    def mark_released(self, job_ids: Iterable[str]) -> None:
        with self._changed:
            jobs = (self._jobs[job_id] for job_id in job_ids)
            self._save([replace(job, released=True) for job in jobs if job.state.is_final])

    def remove(self, job_ids: Collection[str]) -> None:
        """Of settled jobs. The listeners are not told."""
        with self._changed:
            self._journal.remove(job_ids)
            for job_id in job_ids:
                self._removed[job_id] = None
                del self._jobs[job_id]
            while len(self._removed) > REMEMBERED_REMOVALS:
                self._removed.popitem(last=False)

    def wait_for(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        with self._changed:
            return self._changed.wait_for(condition, timeout)

    def _save(self, jobs: Sequence[Job]) -> None:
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
            if _comes_after(job):
                self._held_back[job.id] = job
            else:
                self._held_back.pop(job.id, None)
        for listener in self._listeners:
            try:
                listener(jobs)
            except Exception:
                # The change is on disk, so the other listeners must still hear of it.
                logger.exception("A listener to job changes failed")
        self._changed.notify_all()


def _comes_after(job: Job) -> Sequence[str]:
    ids: Sequence[str] = job.details.get("after", ()) if job.state is State.ACCEPTED else ()
    return ids
