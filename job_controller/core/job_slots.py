"""Counts the jobs in one backend against its `max_jobs`."""

from collections import OrderedDict

from job_controller.core.jobs import Job
from job_controller.core.states import State

_IN_BACKEND = (State.SUBMITTING, State.PENDING, State.RUNNING, State.STOPPING)


class JobSlots:
    """A job gives up its slot when it ends, so another try needs a new one. It goes before new jobs."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._taken: set[str] = set()
        self._waiting_retries: OrderedDict[str, None] = OrderedDict()
        self._waiting_new: OrderedDict[str, None] = OrderedDict()

    def may_go_on(self, job: Job) -> bool:
        """Takes in the job's present state. False if it has to wait for `next_in_line`."""
        if job.awaits_submission and job.id not in self._taken and len(self._taken) >= self._limit:
            line = self._waiting_new if job.state is State.ACCEPTED else self._waiting_retries
            line[job.id] = None
            return False
        self._waiting_retries.pop(job.id, None)
        self._waiting_new.pop(job.id, None)
        if job.awaits_submission or job.state in _IN_BACKEND:
            self._taken.add(job.id)
        else:
            self._taken.discard(job.id)
        return True

    def next_in_line(self) -> str | None:
        """Gives a free slot to the job that has waited longest."""
        line = self._waiting_retries or self._waiting_new
        if not line or len(self._taken) >= self._limit:
            return None
        job_id, _ = line.popitem(last=False)
        self._taken.add(job_id)
        return job_id
