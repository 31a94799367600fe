"""Finds a job from what a user types, among all the journals in `state_dir`."""

import difflib
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.journal import FILE_NAME, Journal
from job_controller.errors import ControllerError

_LISTED = 10


class Found(NamedTuple):
    home: Home
    job: Job

    @property
    def run(self) -> tuple[Home, str, str]:
        """Equal for the jobs of one run of a workflow."""
        return self.home, self.job.spec.workspace, self.job.spec.workflow_uuid


def jobs_of(home: Home) -> list[Job]:
    """None while their controller is at work on another machine."""
    if not (home.folder / FILE_NAME).exists() or home.holder_elsewhere():
        return []
    with closing(Journal(home.folder)) as journal:
        return journal.jobs()


def jobs_in(state_dir: Path, workspace: Path | None) -> list[Found]:
    """Oldest first. Without a workspace, those of all."""
    jobs = [Found(home, job) for home in Home.all_in(state_dir) for job in jobs_of(home)]
    jobs.sort(key=lambda found: found.job.times["accepted"])
    if workspace is None:
        return jobs
    wanted = os.path.realpath(os.path.expanduser(workspace))
    real = {path: os.path.realpath(path) for path in {found.job.spec.workspace for found in jobs}}
    return [found for found in jobs if real[found.job.spec.workspace] == wanted]


def matching_jobs(state_dir: Path, text: str, workspace: Path | None = None) -> list[Found]:
    """By id, else by a name or else the stage, else by the start of an id. At least one."""
    jobs = jobs_in(state_dir, workspace) if text else []
    fitting = (
        [found for found in jobs if found.job.id == text.lower()]
        or [found for found in jobs if text in found.job.names]
        or [found for found in jobs if found.job.spec.stage == text]
        or [found for found in jobs if found.job.id.startswith(text.lower())]
    )
    if not fitting:
        names = {name for found in jobs for name in (*found.job.names, found.job.spec.stage)}
        alike = ", ".join(sorted(difflib.get_close_matches(text, names, n=5)))
        hint = f"Names like it: {alike}. " if alike else ""
        raise ControllerError(
            f"No job in {workspace or state_dir} has the id or name {text!r}. {hint}"
            "Check it with `job-controller status --all`, and use the job's own config."
        )
    return fitting


def only_one(fitting: Sequence[Found], text: str) -> Found:
    if len(fitting) == 1:
        return fitting[0]
    newest = [found.job for found in reversed(fitting[-_LISTED:])]
    lines = [f"\n  {job.id}  {job.state.status}  {job.label!r} in {job.spec.workspace}" for job in newest]
    raise ControllerError(f"{text!r} fits {len(fitting)} jobs. Give one's id. The newest:{''.join(lines)}")


def of_newest_run(jobs: Sequence[Found]) -> list[Found]:
    """`jobs` are oldest first."""
    return [found for found in jobs if found.run == jobs[-1].run]
