"""Backends that belong to no controller. They are asked questions, given no jobs, and change nothing."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from job_controller.backend import Backend, BackendContext, Secrets
from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.lookup import Found
from job_controller.core.registry import backend_class
from job_controller.core.states import State
from job_controller.errors import ControllerError
from job_controller.set_up import Inspector, Sighting


@contextmanager
def detached_backend(
    config: Config, name: str, controller_id: str, jobs: Callable[[], Sequence[Job]] = tuple
) -> Iterator[Backend]:
    """What it writes goes to a throwaway folder, so it cannot disturb a controller that is at work."""
    if name not in config.backends:
        raise ControllerError(f"The backend {name!r} is not in the config. Use the job's own config.")
    settings = config.backends[name]
    with tempfile.TemporaryDirectory(prefix="job-controller-") as folder:
        context = BackendContext(
            name=name,
            controller_id=controller_id,
            folder=Path(folder),
            log_path=lambda job_id: Path(folder, f"{job_id}.log"),
            record=lambda reports: None,
            job=lambda job_id: {job.id: job for job in jobs()}[job_id],
            live_jobs=lambda: [job for job in jobs() if not job.state.is_final],
            wake=lambda: None,
            secrets=Secrets,
            closing=threading.Event(),
        )
        with closing(backend_class(settings.type)(settings, context)) as backend:
            try:
                yield backend
            finally:
                context.closing.set()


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
