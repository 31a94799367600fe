"""`job-controller fetch`"""

import click

from job_controller.cli._shared import Call, optional_job, subcommand
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found, of_newest_run
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.watching.requests import carry_out


@subcommand("fetch", workspace=True)
@optional_job
def command(call: Call, name: str | None) -> None:
    """Try again to bring back a job's files, as after a full disk.

    JOB is an id, the start of one, or a name. Without it, --workspace means all such jobs of the last run
    there. This works beside a running `run` or `serve`.

    \b
    Examples:
      job-controller fetch 3f2a
      job-controller fetch --workspace fit-run
    """
    if name is None and call.workspace is None:
        raise click.UsageError("Name a JOB, or a --workspace.")
    chosen, progress = _all_unfetched(call) if name is None else [_named(call, name)], call.progress
    jobs = carry_out(call.config, chosen, Event.FETCH, progress.warn)
    if not jobs:
        progress.say(f"No job of the last run in {call.workspace} has files left to fetch.")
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


def _named(call: Call, name: str) -> Found:
    found = call.job(name, _is_unfetched)
    job = found.job
    if job.state.is_final and not _is_unfetched(job):
        raise ControllerError(f"Job {job.id} is {job.state.status} and has nothing left to fetch.")
    if not job.state.is_final and not job.progress.unfetched:
        raise ControllerError(f"Job {job.id} is {job.state.status}. Its files come back when it ends.")
    return found


def _all_unfetched(call: Call) -> list[Found]:
    """Only each step's last try: the files of an earlier one would land among newer results."""
    jobs = of_newest_run(call.jobs(required=True))
    last_tries = {found.job.spec.key or found.job.id: found for found in jobs}
    return [found for found in last_tries.values() if found.job.progress.unfetched]


def _is_unfetched(job: Job) -> bool:
    return job.state in (State.FAILED, State.STOPPED) and job.progress.unfetched
