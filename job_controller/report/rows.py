"""The figures of the page, from jobs."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.logs import read_part
from job_controller.core.progress import JobProgress
from job_controller.core.states import State
from job_controller.runs.provenance import FileVersion, Making, Provenance
from job_controller.watching.phases import with_earlier_tries

TAIL_BYTES, TAIL_LINES = 4096, 20
FILES_SHOWN = 50


class Column(NamedTuple):
    """One run."""

    name: str
    home: Home
    jobs: Sequence[Job]


@dataclass(frozen=True)
class Cell:
    """One job."""

    job: Job
    name: str
    start: float
    """Seconds after the run's first job was accepted."""
    phases: dict[str, float]
    log_tail: str

    @property
    def end(self) -> float:
        return self.start + sum(self.phases.values())

    @property
    def has_failed(self) -> bool:
        return self.job.state in (State.FAILED, State.STOPPED)

    @property
    def cpus_used(self) -> float | None:
        """On average."""
        used, run = self.progress.cpu_seconds, self.progress.run_seconds
        return used / run if used is not None and run else None

    @property
    def lacks_usage(self) -> bool:
        return self.cpus_used is None or self.progress.peak_memory is None

    @cached_property
    def progress(self) -> JobProgress:
        return self.job.progress


class Sheet:
    """A run's cells, and their totals."""

    def __init__(self, column: Column) -> None:
        self.name = column.name
        self.began = min((job.times["accepted"] for job in column.jobs), default=0.0)
        current = {job.spec.key or job.id: job for job in column.jobs}
        self.cells = {step: self._cell(column.home, job) for step, job in current.items()}
        self.superseded = [
            self._cell(column.home, job) for job in column.jobs if current[job.spec.key or job.id] is not job
        ]
        self.outputs: list[FileVersion] = []
        self.makings: list[Making] = []
        provenance = Provenance(column.home)
        if provenance.run and any(job.spec.workflow_uuid == provenance.run.id for job in column.jobs):
            self.outputs = provenance.outputs()
            self.makings = [
                replace(each, read=each.read[: FILES_SHOWN + 1]) for each in provenance.makings(self.outputs)
            ]
        self.labels = {job.id: job.label for job in column.jobs}
        self.seconds = max((cell.end for cell in self.cells.values()), default=0.0)
        self.statuses = Counter(job.status for job in current.values())
        self.backends = list(dict.fromkeys(job.spec.backend for job in column.jobs))

    def _cell(self, home: Home, job: Job) -> Cell:
        tail = _log_tail(home, job) if job.state in (State.FAILED, State.STOPPED) else ""
        return Cell(job, job.label, job.times["accepted"] - self.began, with_earlier_tries(job), tail)

    def total(self, key: str) -> float | None:
        known = [
            figure for cell in self.cells.values() if (figure := getattr(cell.progress, key)) is not None
        ]
        return sum(known) if known else None

    @property
    def idle_seconds(self) -> float | None:
        known = [total for key in ("idle_before", "idle_after") if (total := self.total(key)) is not None]
        return sum(known) if known else None

    def failures(self) -> dict[str, list[Cell]]:
        """By cause."""
        causes: dict[str, list[Cell]] = {}
        for cell in self.cells.values():
            if cell.has_failed:
                causes.setdefault(cell.job.reason, []).append(cell)
        return causes


def _log_tail(home: Home, job: Job) -> str:
    path = home.log_path(job.id)
    try:
        data = read_part(path, max(0, read_part(path, 0, 0).size - TAIL_BYTES), TAIL_BYTES).data
    except OSError as error:
        return f"The log cannot be read: {error.strerror}."
    return "\n".join(data.decode(errors="replace").splitlines()[-TAIL_LINES:])
