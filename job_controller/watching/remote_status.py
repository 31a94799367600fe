"""Asks the backends about jobs that no controller is moving on. Changes nothing, here or there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing

from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.errors import ControllerError
from job_controller.set_up import Inspector, Sighting
from job_controller.watching.detached import detached_backend


def remote_statuses(config: Config, jobs: Sequence[Found]) -> dict[str, Sighting]:
    """By id, for those of the jobs that are live and that nobody looks after."""
    live = [found for found in jobs if not found.job.state.is_final]
    unheld = {home for home in {found.home for found in live} if not home.is_claimed()}
    seen: dict[str, Sighting] = {}
    to_ask: dict[tuple[Home, str], list[Job]] = defaultdict(list)
    for home, job in live:
        if home not in unheld:
            continue
        if job.awaits_submission:
            seen[job.id] = Sighting.unsubmitted()
        elif job.state in (State.COLLECTING, State.SALVAGING):
            seen[job.id] = Sighting("ended")
        else:
            to_ask[home, job.spec.backend].append(job)
    failures: dict[str, str] = {}
    for (home, name), own in to_ask.items():
        answers: Mapping[str, Sighting] = {}
        try:
            if name not in failures:  # a cluster that is out of reach is waited for once
                answers = ask_backend(config, home, name, own)
        except (ControllerError, OSError) as error:
            failures[name] = str(error)
        unknown = Sighting("unknown", failures.get(name, "The backend says nothing of it."))
        seen |= {job.id: answers.get(job.id, unknown) for job in own}
    return seen


def ask_backend(config: Config, home: Home, name: str, jobs: Sequence[Job]) -> Mapping[str, Sighting]:
    with (
        closing(Journal(home.folder)) as journal,
        detached_backend(config, name, journal.controller_id(), journal.jobs) as backend,
    ):
        if not isinstance(backend, Inspector):
            raise ControllerError(f"The backend {name!r} cannot be asked without a controller.")
        return backend.inspect(jobs, home.backend_folder(name))
