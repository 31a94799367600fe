"""Finds a job from what a user types, among all the journals in `state_dir`."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from job_controller.errors import ControllerError
from job_controller.homes import Home
from job_controller.jobs import Job
from job_controller.journal import Journal

_LISTED = 10


class Found(NamedTuple):
    home: Home
    job: Job


def all_jobs(state_dir: Path) -> list[Found]:
    found = []
    for home in Home.all_in(state_dir):
        with closing(Journal(home.folder)) as journal:
            found += [Found(home, job) for job in journal.jobs()]
    return found


def find_job(state_dir: Path, text: str, prefer: Callable[[Job], bool] = lambda job: True) -> Found:
    """By id, else name or workdir, else the start of an id. Among several, `prefer` may single one out."""
    jobs = all_jobs(state_dir) if text else []
    fitting = (
        [found for found in jobs if found.job.id == text.lower()]
        or [found for found in jobs if text in (found.job.spec.name, found.job.spec.workdir)]
        or [found for found in jobs if found.job.id.startswith(text.lower())]
    )
    if not fitting:
        raise ControllerError(
            f"No job in {state_dir} has the id or name {text!r}. Check it, and use the job's own config."
        )
    fitting = [found for found in fitting if prefer(found.job)] or fitting
    if len(fitting) == 1:
        return fitting[0]
    newest = sorted((found.job for found in fitting), key=lambda job: -job.times["accepted"])[:_LISTED]
    lines = [f"\n  {job.id}  {job.state.status}  {job.spec.name!r} in {job.spec.workspace}" for job in newest]
    raise ControllerError(f"{text!r} fits {len(fitting)} jobs. Give one's id. The newest:{''.join(lines)}")
