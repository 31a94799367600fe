"""How a job is found again after Snakemake was killed. Pure.

Each try of a step has an id, which is a variable of the job. Before the job is submitted, the id is
also written into Snakemake's marks on unfinished outputs. Snakemake removes those once it has seen the end.
"""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import NamedTuple

from job_controller.core.grouping import grouped
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.states import State

TRY_VARIABLE = "JOB_CONTROLLER_SNAKEMAKE_TRY"
_FORMAT = "1"
_GIVEN_UP = (State.STOPPING, State.SALVAGING, State.STOPPED)


class TryId(NamedTuple):
    attempt: int
    fingerprint: str
    """Of all that decides the step's results."""
    nonce: str

    def __str__(self) -> str:
        return f"{_FORMAT}-{self.attempt}-{self.fingerprint}-{self.nonce}"

    @classmethod
    def read(cls, text: str) -> "TryId | None":
        found = re.fullmatch(rf"{_FORMAT}-([0-9]{{1,9}})-(\w+)-(\w+)", text)
        return cls(int(found[1]), found[2], found[3]) if found else None


def comparable(spec: JobSpec) -> JobSpec:
    """Without what differs from try to try."""
    try_id = TryId.read(spec.env.get(TRY_VARIABLE, ""))
    return replace(spec, command=try_id.fingerprint, env={**spec.env, TRY_VARIABLE: ""}) if try_id else spec


class EarlierJob(NamedTuple):
    """A job in the journal, as it stood before this Snakemake started."""

    id: str
    key: str
    try_id: str
    state: State
    unfetched: bool = False

    @classmethod
    def of(cls, job: Job) -> "EarlierJob":
        try_id = job.spec.env.get(TRY_VARIABLE, "")
        return cls(job.id, job.spec.key, try_id, job.state, bool(job.progress.unfetched))


class EarlierJobs:
    def __init__(self, jobs: Iterable[EarlierJob]) -> None:
        """Oldest first."""
        tried = [job for job in jobs if job.try_id]
        self._by_key = grouped(tried, lambda job: job.key)
        self._by_try_id = {job.try_id: job for job in tried}

    def claim(self, key: str, marks: Collection[str]) -> tuple[EarlierJob | None, list[str]]:
        """The job that may stand for this step, and the ids of all live ones that write its outputs.

        `marks` are the ids of tries on its outputs. No job is given twice, so a retry is a new one.
        """
        own = self._by_key.pop(key, [])
        marked = [self._by_try_id.pop(mark) for mark in marks if mark in self._by_try_id]
        live = list(dict.fromkeys(job.id for job in (*own, *marked) if not job.state.is_final))
        return (own[-1] if own and _is_usable(own[-1], marks) else None), live


def _is_usable(job: EarlierJob, marks: Collection[str]) -> bool:
    if job.state in _GIVEN_UP or set(marks) - {job.try_id}:
        return False
    if job.state is State.FINISHED:
        return job.try_id in marks
    return job.state is not State.FAILED or job.unfetched
