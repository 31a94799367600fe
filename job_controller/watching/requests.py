"""Has jobs cancelled, fetched or finished by whoever holds their home."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress

from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.lookup import Found
from job_controller.core.states import Event

WATCH_INTERVAL = 0.1
Tell = Callable[[str], None]


def carry_out(
    config: Config, jobs: Sequence[Found], event: Event, tell: Tell, spared: Collection[str] = ()
) -> list[Job]:
    """The jobs once they have ended. Those whose ids are in `spared` are only waited for."""
    homes = {home: [job for each, job in jobs if each == home] for home in dict(jobs)}
    return [job for home, own in homes.items() for job in _in_home(config, home, own, event, tell, spared)]


def _in_home(
    config: Config, home: Home, jobs: Sequence[Job], event: Event, tell: Tell, spared: Collection[str]
) -> list[Job]:
    """If nobody holds the home, or its holder leaves, this process does."""
    ids = [job.id for job in jobs]
    wanted = {job_id for job_id in ids if job_id not in spared}
    with closing(Journal(home.folder)) as journal, ExitStack() as held:
        controller = None
        journal.leave_requests(wanted, event)
        while True:
            if controller is None:
                with suppress(HomeInUse):
                    controller = held.enter_context(closing(Controller(config, home)))
                    if event is Event.SETTLE:
                        controller.settle(wanted)  # it needs no backend
                        return [controller.job(job_id) for job_id in ids]
                    if event is Event.CANCEL:
                        controller.cancel(wanted)  # before the start, which would submit those that wait
                    for job in jobs:
                        controller.backend(job.spec.backend)
                    controller.start()
            # In this order: a request is dropped only after the job has moved.
            asked = any(job_id in wanted and wish is event for _, job_id, wish in journal.requests())
            jobs = [journal.job(job_id) for job_id in ids]
            if not asked and all(job.state.is_final for job in jobs):
                return jobs
            tell_reasons(jobs, tell)
            time.sleep(WATCH_INTERVAL)


def tell_reasons(jobs: Sequence[Job], tell: Tell) -> None:
    for job in jobs:
        if job.reason and not job.state.is_final:
            tell(job.reason)
