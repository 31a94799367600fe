"""`job-controller fetch`"""

import sys
from pathlib import Path

import click

from job_controller.cli._jobs import complete_job
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible
from job_controller.config.file import find_config
from job_controller.core.jobs import Job
from job_controller.core.lookup import find_job
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.runs.backends import with_local_backend
from job_controller.runs.progress import Progress
from job_controller.watching.requests import carry_out


@click.command("fetch")
@click.argument("name", metavar="JOB", shell_complete=complete_job)
@config_option
def command(name: str, config_path: Path | None) -> None:
    """Try again to bring back a job's files, as after a full disk.

    JOB is an id, the start of one, or a name. This works beside a running `run` or `serve`.

    \b
    Example:
      job-controller fetch 3f2a
    """
    progress = Progress(sys.stdout)
    with interruptible():
        config = with_local_backend(find_config(config_path))
        home, before = find_job(config.state_dir, name, prefer=_is_unfetched)
        if before.state.is_final and not _is_unfetched(before):
            raise ControllerError(f"Job {before.id} is {before.state.status} and has nothing left to fetch.")
        if not before.state.is_final and not before.progress.unfetched:
            raise ControllerError(
                f"Job {before.id} is {before.state.status}. Its files come back when it ends."
            )
        (job,) = carry_out(config, home, [before], Event.FETCH, progress.warn)
    for note in job.notes[len(before.notes) :]:
        progress.warn(note)
    if _is_unfetched(job):
        raise ControllerError(f"The files of job {job.id} still cannot be fetched: {job.reason}")
    progress.say(f"The files of job {job.id} are in {job.spec.workspace}. Its status is {job.state.status}.")
    if job.reason:
        progress.say(job.reason)


def _is_unfetched(job: Job) -> bool:
    return job.state in (State.FAILED, State.STOPPED) and job.progress.unfetched
