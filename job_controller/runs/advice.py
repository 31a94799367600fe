"""Advice after a run whose time went elsewhere than into its commands."""

from collections.abc import Callable, Sequence

from job_controller.backend import Backend
from job_controller.core.jobs import Job
from job_controller.watching.phases import seconds_spent
from job_controller.watching.wording import duration

NOTABLE_WAIT = 5.0


def advice_on_waiting(jobs: Sequence[Job], backend: Callable[[str], Backend]) -> str:
    """Takes the finished jobs. One step waits once in any case."""
    waits, cure = [], ""
    for job in jobs:
        spent = seconds_spent(job)
        is_long = spent["queue"] >= max(NOTABLE_WAIT, spent["run"])
        if is_long and (found := backend(job.spec.backend).cure_for_waiting(job.spec)):
            waits.append(spent["queue"])
            cure = found
    if len(waits) < 2 or 2 * len(waits) <= len(jobs):
        return ""
    mean = duration(sum(waits) / len(waits))
    return f"{len(waits)} of {len(jobs)} steps waited longer than they ran, {mean} on average. {cure}"


def advice_on_views(jobs: Sequence[Job]) -> str:
    views = sum(job.progress.view_seconds or 0 for job in jobs)
    runs = sum(job.progress.run_seconds or 0 for job in jobs)
    if views < max(NOTABLE_WAIT, runs / 4):
        return ""
    return (
        f"Copying the workspace for the steps took {duration(views)} of their {duration(runs)}. "
        "With the backend's `isolation: readonly`, a step gets a copy of its workdir, and writes only there."
    )
