"""`job-controller cancel`"""

from collections.abc import Sequence

import click

from job_controller.cli._shared import Call, complete_job, job_json, print_json, subcommand
from job_controller.core.jobs import CANCELLED, Job
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.runs.cancelling import jobs_of_stages, stop_jobs, stop_run, under_way
from job_controller.runs.reuse.values import some
from job_controller.watching.requests import Tell
from job_controller.watching.wording import counted

_NAMED = 50


@subcommand("cancel", workspace=True, json=True)
@click.argument("names", metavar="[JOB]...", nargs=-1, shell_complete=complete_job)
@click.option("--run", "whole_run", is_flag=True, help="Stop the run that is under way, and all its jobs.")
@click.option("--stage", "stages", multiple=True, metavar="NAME", help="Stop the jobs of this stage. A glob.")
def command(call: Call, names: tuple[str, ...], whole_run: bool, stages: tuple[str, ...]) -> None:
    """Stop jobs, a stage or a run, and fetch what they wrote.

    JOB is an id, the start of one, a name or a step's folder. A job that has ended is left alone.

    \b
    Examples:
      job-controller cancel fit_3 3f2a
      job-controller cancel --stage fit
      job-controller cancel --run --workspace fit-run
    """
    if sum(map(bool, (names, whole_run, stages))) != 1:
        raise click.UsageError("Say what to cancel with exactly one of: JOB, --stage NAME, --run.")

    def tell(reason: str) -> None:
        if reason != CANCELLED:
            call.progress.warn(reason)

    jobs = _cancel_named(call, names, tell) if names else _cancel_in_run(call, stages, tell)
    if call.as_json:
        print_json({"jobs": [job_json(job) for job in jobs]})
        return
    for job in jobs:
        ending = "is stopped" if job.state is State.STOPPED else f"had {job.state.status} already"
        call.progress.say(f"{job.label} ({job.id[:8]}) {ending}.")


def _cancel_named(call: Call, names: Sequence[str], tell: Tell) -> list[Job]:
    chosen = [call.job(name, lambda job: not job.state.is_final) for name in names]
    distinct = {found.job.id: found for found in chosen}
    live = [found for found in distinct.values() if not found.job.state.is_final]
    stopped = {job.id: job for job in stop_jobs(call.config, live, tell)}
    return [stopped.get(job_id, found.job) for job_id, found in distinct.items()]


def _cancel_in_run(call: Call, stages: Sequence[str], tell: Tell) -> list[Job]:
    """Without stages, the whole run."""
    run, progress = under_way(call.state_dir, call.workspace), call.progress
    if run is None:
        progress.say(f"Nothing is under way in {call.workspace or call.state_dir}.")
        return []
    if not stages:
        host = run.invocation and run.invocation.home.holder_elsewhere()
        jobs = f"all the jobs that it has from {host}" if host else _named(run.jobs)
        progress.say(f"This stops the run in {run.workspace}, with {jobs}.")
    elif chosen := jobs_of_stages(call.state_dir, run, stages):
        progress.say(f"In {run.workspace}, this stops {_named(chosen)}.")
    else:
        progress.say(f"All jobs of {some(stages)} have ended already.")
        return []
    progress.confirm("Go on?", "Nothing was cancelled.")
    return stop_jobs(call.config, chosen, tell) if stages else stop_run(call.config, run, tell)


def _named(jobs: Sequence[Found]) -> str:
    names = some((found.job.label for found in jobs), _NAMED)
    return f"{counted(len(jobs), 'job')}: {names}" if jobs else "no job just now"
