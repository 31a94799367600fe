"""`cancel --run` and `cancel --stage`: which jobs are meant, and how they are stopped."""

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from job_controller.config.file import Config
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.lookup import Found, jobs_in, of_newest_run
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.runs.record import stages_of_steps
from job_controller.runs.reuse.values import is_chosen, some
from job_controller.watching.detached import remote_statuses
from job_controller.watching.invocations import Invocation, last_invocations
from job_controller.watching.requests import WATCH_INTERVAL, Tell, carry_out, tell_reasons


@dataclass(frozen=True)
class UnderWay:
    """All that goes on in one workspace."""

    workspace: Path
    jobs: Sequence[Found]
    """The live ones. There are none between two steps, and none are known of a run on another machine."""
    invocation: Invocation | None
    """The `run` command that is at work there."""


def under_way(state_dir: Path, workspace: Path | None) -> UnderWay | None:
    """Without a workspace, only one may be under way."""
    alive = {each.facts.workspace: each for each in last_invocations(state_dir, workspace) if each.is_alive()}
    live = _live(state_dir, workspace)
    places = sorted({*alive, *(found.job.spec.workspace for found in live)})
    if len(places) > 1 and workspace is None:
        listed = "".join(f"\n  {place}" for place in places)
        raise ControllerError(f"{len(places)} runs are under way. Choose one with --workspace:{listed}")
    return UnderWay(Path(places[0]), live, next(iter(alive.values()), None)) if places else None


def jobs_of_stages(state_dir: Path, run: UnderWay, patterns: Sequence[str]) -> list[Found]:
    """The live ones. A stage that holds a subworkflow includes that one's stages."""
    if run.invocation and (host := run.invocation.home.holder_elsewhere()):
        raise ControllerError(f"The run is at work on {host}. Cancel its stage there, or use --run.")
    known = [*of_newest_run(jobs_in(state_dir, run.workspace)), *run.jobs]
    by_key = {home: stages_of_steps(home) for home in {found.home for found in known}}
    # The jobs of a journal of version 1 have their stages in the record.
    stages = {job.id: job.spec.stage or by_key[home].get(job.spec.key, job.spec.name) for home, job in known}
    for pattern in patterns:
        if not any(is_chosen(job.label, stages[job.id], [pattern]) for _, job in known):
            raise ControllerError(
                f"No stage in {run.workspace} that has begun is named {pattern!r}, so nothing was cancelled. "
                f"These have begun: {some(set(stages.values()), 30) or 'none'}."
            )
    return [found for found in run.jobs if is_chosen(found.job.label, stages[found.job.id], patterns)]


def stop_run(config: Config, run: UnderWay, tell: Tell) -> list[Job]:
    """Returns the jobs that were live, once they have ended."""
    began, named = time.time(), {found.job.id for found in run.jobs}
    if run.invocation:
        run.invocation.ask_to_stop()
        _await_end(run.invocation, run.jobs, tell)
    # All that a run which was killed, a Session or `serve` has there.
    stop_jobs(config, _live(config.state_dir, run.workspace), tell)
    jobs = [found.job for found in jobs_in(config.state_dir, run.workspace)]
    stopped = {job.id for job in jobs if job.state is State.STOPPED and job.times[job.state.value] >= began}
    return [job for job in jobs if job.id in named or job.id in stopped]


def stop_jobs(config: Config, jobs: Sequence[Found], tell: Tell) -> list[Job]:
    """One that has succeeded while nobody looked is brought home, so that a resume need not repeat it."""
    spared = {job_id for job_id, seen in remote_statuses(config, jobs).items() if seen.succeeded}
    return carry_out(config, jobs, Event.CANCEL, tell, spared)


def _await_end(invocation: Invocation, jobs: Sequence[Found], tell: Tell) -> None:
    own = [job.id for home, job in jobs if home == invocation.home]
    while invocation.is_alive():
        if own:
            with closing(Journal(invocation.home.folder)) as journal:
                stopping = [job for job in map(journal.job, own) if job.state is not State.PENDING]
            tell_reasons(stopping, tell)
        time.sleep(3 * WATCH_INTERVAL)


def _live(state_dir: Path, workspace: Path | None) -> list[Found]:
    return [found for found in jobs_in(state_dir, workspace) if not found.job.state.is_final]
