"""`job-controller fetch`"""

import sys
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found, find_job, jobs_in, of_newest_run
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.runs.progress import Progress
from job_controller.watching.requests import carry_out


@click.command("fetch")
@_jobs.optional_job
@_jobs.workspace_option
@config_option
def command(name: str | None, workspace: Path | None, config_path: Path | None) -> None:
    """Try again to bring back a job's files, as after a full disk.

    JOB is an id, the start of one, or a name. Without it, --workspace means all such jobs of the last run
    there. This works beside a running `run` or `serve`.

    \b
    Examples:
      job-controller fetch 3f2a
      job-controller fetch --workspace fit-run
    """
    if name is None and workspace is None:
        raise click.UsageError("Name a JOB, or a --workspace.")
    progress = Progress(sys.stdout)
    with interruptible():
        config = _jobs.config_at(config_path)
        if name is None:
            chosen = _all_unfetched(config.state_dir, workspace)
        else:
            chosen = [_named(config.state_dir, name, workspace)]
        jobs = []
        for home in dict.fromkeys(found.home for found in chosen):
            own = [found.job for found in chosen if found.home == home]
            jobs += carry_out(config, home, own, Event.FETCH, progress.warn)
    if not jobs:
        progress.say(f"No job of the last run in {workspace} has files left to fetch.")
    old_notes = {job.id: len(job.notes) for _, job in chosen}
    for job in jobs:
        for note in job.notes[old_notes[job.id] :]:
            progress.warn(note)
        if not _is_unfetched(job):
            progress.say(
                f"The files of job {job.id} are in {job.spec.workspace}. Its status is {job.state.status}."
            )
            if job.reason:
                progress.say(job.reason)
    if left := [job for job in jobs if _is_unfetched(job)]:
        raise ControllerError(
            "\n".join(f"The files of job {job.id} still cannot be fetched: {job.reason}" for job in left)
        )


def _named(state_dir: Path, name: str, workspace: Path | None) -> Found:
    found = find_job(state_dir, name, _is_unfetched, workspace)
    job = found.job
    if job.state.is_final and not _is_unfetched(job):
        raise ControllerError(f"Job {job.id} is {job.state.status} and has nothing left to fetch.")
    if not job.state.is_final and not job.progress.unfetched:
        raise ControllerError(f"Job {job.id} is {job.state.status}. Its files come back when it ends.")
    return found


def _all_unfetched(state_dir: Path, workspace: Path | None) -> list[Found]:
    """Only each step's last try: the files of an earlier one would land among newer results."""
    if not (jobs := of_newest_run(jobs_in(state_dir, workspace))):
        raise ControllerError(
            f"There are no jobs in {workspace}. Check the path, and use the run's own config."
        )
    last_tries = {found.job.spec.key or found.job.id: found for found in jobs}
    return [found for found in last_tries.values() if found.job.progress.unfetched]


def _is_unfetched(job: Job) -> bool:
    return job.state in (State.FAILED, State.STOPPED) and job.progress.unfetched
