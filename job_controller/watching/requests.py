"""Has jobs cancelled, fetched or finished by whoever holds their home."""

import time
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, closing, suppress

from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.states import Event

WATCH_INTERVAL = 0.1


def carry_out(
    config: Config,
    home: Home,
    jobs: Sequence[Job],
    event: Event,
    tell: Callable[[str], None],
    spared: Collection[str] = (),
) -> list[Job]:
    """The jobs once they have ended. If nobody holds the home, or its holder leaves, this process does.

    The jobs whose ids are in `spared` are only waited for.
    """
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


def tell_reasons(jobs: Sequence[Job], tell: Callable[[str], None]) -> None:
    for job in jobs:
        if job.reason and not job.state.is_final:
            tell(job.reason)
