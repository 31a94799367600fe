"""Works on a batch of jobs with a few requests in flight."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from job_controller.backend import Job, TransientError

Result = TypeVar("Result")

IN_FLIGHT = 8


def for_each(
    work: Callable[[Job], Result], jobs: Sequence[Job], closing: threading.Event
) -> Iterator[Result]:
    """Yields the results, then raises the first error.

    No job is begun after an error, so an outage costs one deadline and not one for each job.
    """
    waiting = iter(jobs)  # the threads can share it, unlike a generator
    results: list[Result] = []
    errors: list[Exception] = []

    def work_off() -> None:
        while not (errors or closing.is_set()) and (job := next(waiting, None)):
            try:
                results.append(work(job))
            except Exception as error:
                errors.append(error)

    # An executor's threads would keep the process from exiting while a request hangs.
    threads = [threading.Thread(target=work_off, name="kubernetes", daemon=True) for _ in jobs[:IN_FLIGHT]]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    yield from results
    if errors:
        raise errors[0]
    if len(results) < len(jobs):
        raise TransientError("The controller is closing.")
