"""Works out the page's figures from jobs, fills the template, and writes the page."""

import base64
import hashlib
import os
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.logs import last_lines, printable
from job_controller.core.states import State
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.comparison.verdict import Verdict
from job_controller.runs.provenance import FileVersion, Making, Provenance, image_that_ran
from job_controller.watching import wording
from job_controller.watching.phases import with_earlier_tries

FILES_SHOWN = 50
PHASES = {
    "earlier_tries": "earlier tries",
    "stage_in": "staging",
    "queue": "queue",
    "run": "run",
    "stage_out": "fetch",
}


class Cell:
    """One job."""

    def __init__(self, home: Home, job: Job, run_began: float) -> None:
        self.job, self.name, self.progress = job, job.label, job.progress
        self.phases = with_earlier_tries(job)
        self.start = job.times["accepted"] - run_began
        self.end = self.start + sum(self.phases.values())
        used, run = self.progress.cpu_seconds, self.progress.run_seconds
        self.cpus_used = used / run if used is not None and run else None
        """On average."""
        self.lacks_usage = self.cpus_used is None or self.progress.peak_memory is None
        self.has_failed = job.state in (State.FAILED, State.STOPPED)
        try:
            self.log_tail = last_lines(home.log_path(job.id)) if self.has_failed else ""
        except OSError as error:
            self.log_tail = f"The log cannot be read: {error.strerror}."


class Sheet:
    """A run's cells, and their totals."""

    def __init__(self, name: str, home: Home, jobs: Sequence[Job]) -> None:
        self.name = name
        self.began = min((job.times["accepted"] for job in jobs), default=0.0)
        current = {job.spec.key or job.id: job for job in jobs}
        self.cells = {step: Cell(home, job, self.began) for step, job in current.items()}
        self.superseded = [
            Cell(home, job, self.began) for job in jobs if current[job.spec.key or job.id] is not job
        ]
        self.outputs: list[FileVersion] = []
        self.makings: list[Making] = []
        provenance = Provenance(home)
        if provenance.run and any(job.spec.workflow_uuid == provenance.run.id for job in jobs):
            self.outputs = provenance.outputs()
            self.makings = [
                replace(each, read=each.read[: FILES_SHOWN + 1]) for each in provenance.makings(self.outputs)
            ]
        self.labels = {job.id: job.label for job in jobs}
        self.seconds = max((cell.end for cell in self.cells.values()), default=0.0)
        self.statuses = Counter(job.status for job in current.values())
        self.idle_seconds = self.total("idle_before", "idle_after")
        self.backends = list(dict.fromkeys(job.spec.backend for job in jobs))

    def total(self, *keys: str) -> float | None:
        figures = (getattr(cell.progress, key) for cell in self.cells.values() for key in keys)
        known = [figure for figure in figures if figure is not None]
        return sum(known) if known else None

    def failures(self) -> dict[str, list[Cell]]:
        """By cause."""
        causes: dict[str, list[Cell]] = {}
        for cell in self.cells.values():
            if cell.has_failed:
                causes.setdefault(cell.job.reason, []).append(cell)
        return causes


def check_destination(path: Path) -> None:
    """Before long work, whose report would be lost."""
    folder = path.absolute().parent
    if os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
        raise ControllerError(f"Cannot write the report as {path}. Name a file in a folder of yours.")


def write_report(path: Path, title: str, sheets: Sequence[Sheet], verdict: Verdict | None = None) -> None:
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(size=wording.size, duration=wording.duration, counted=wording.counted)
    environment.filters.update(image=image_that_ran)
    cells = [cell for sheet in sheets for cell in sheet.cells.values()]
    script = _asset("page.js")
    page = environment.from_string(_asset("page.html")).render(
        title=title,
        sheets=sheets,
        steps={key: cell.name for sheet in sheets for key, cell in sheet.cells.items()},
        statuses=sorted({status for sheet in sheets for status in sheet.statuses}),
        span=max(0.001, *(sheet.seconds for sheet in sheets)),
        began=time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(sheets[0].began or None)),
        verdict=verdict,
        phases=PHASES,
        files_shown=FILES_SHOWN,
        legend=[phase for phase in PHASES if any(phase in cell.phases for cell in cells)],
        lacks_usage=any(cell.lacks_usage for cell in cells),
        unknown=wording.UNKNOWN,
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with os_errors_as(f"Cannot write {path}", "Name another file."):
        path.write_text(printable(page), encoding="utf-8")


def _asset(name: str) -> str:
    return files("job_controller.report").joinpath(name).read_text(encoding="utf-8")
