"""`job-controller cancel`"""

import sys
from collections import defaultdict
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible
from job_controller.core.jobs import CANCELLED
from job_controller.core.lookup import find_job
from job_controller.core.states import Event, State
from job_controller.runs.progress import Progress
from job_controller.watching.requests import carry_out
from job_controller.watching.wording import label


@click.command("cancel")
@click.argument("names", metavar="JOB...", nargs=-1, required=True, shell_complete=_jobs.complete_job)
@_jobs.workspace_option
@_jobs.json_option
@config_option
def command(names: tuple[str, ...], workspace: Path | None, as_json: bool, config_path: Path | None) -> None:
    """Stop jobs, and wait until what they wrote is back.

    JOB is an id, the start of one, a name or a step's folder. A job that has ended is left alone.

    \b
    Example:
      job-controller cancel fit_3 3f2a
    """
    progress = Progress(sys.stdout)

    def tell(reason: str) -> None:
        if reason != CANCELLED:
            progress.warn(reason)

    with interruptible():
        config = _jobs.config_at(config_path)
        chosen = [
            find_job(config.state_dir, name, lambda job: not job.state.is_final, workspace) for name in names
        ]
        jobs = {found.job.id: found.job for found in chosen}
        live = defaultdict(list)
        for home, job in chosen:
            if not job.state.is_final:
                live[home].append(job)
        for home, own in live.items():
            jobs.update((job.id, job) for job in carry_out(config, home, own, Event.CANCEL, tell))
    if as_json:
        _jobs.print_json({"jobs": [_jobs.job_json(job) for job in jobs.values()]})
        return
    for job in jobs.values():
        ending = "is stopped" if job.state is State.STOPPED else f"had {job.state.status} already"
        progress.say(f"{label(job)} ({job.id[:8]}) {ending}.")
