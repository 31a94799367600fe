"""Decides whether an ended step is submitted again. No I/O."""

import math

from job_controller.backend import JobSpec
from job_controller_batch import resources
from job_controller_batch.needs import seconds
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import Cause
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.receipts import Receipt

BROKEN_ALLOCATIONS = 3

_NAMES_IN_CONFIG = {
    Cause.NODE_FAILURE: "node_failure",
    Cause.PREEMPTION: "preemption",
    Cause.MEMORY: "memory",
    Cause.TIME: "time",
}


def after_failure(
    settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
) -> EndedProgress | None:
    """The change that starts another try, or None if there is to be none."""
    cause = Cause.MEMORY if receipt.out_of_memory else settings.scheduler.cause(progress.end_state or "")
    if receipt.out_of_time:
        cause = Cause.TIME
    name, retries = _NAMES_IN_CONFIG.get(cause), settings.retries
    if not retries or name not in retries.after or progress.retries + 1 >= retries.tries:
        return None
    raised = progress.raised
    if name in ("memory", "time"):
        if name == "memory":
            amount = resources.mebibytes_asked(settings, resources.request_for(settings, spec, raised).needs)
        elif receipt.out_of_time:
            amount = math.ceil(receipt.out_of_time / 60)
        else:
            amount = _minutes(progress.time_limit or "")
        if not (larger := resources.grown(settings, name, amount or 0, retries.factor)):
            return None
        raised = {**raised, name: larger}
    return next_attempt(progress).model_copy(update={"retries": progress.retries + 1, "raised": raised})


def after_no_start(settings: BatchSettings, progress: EndedProgress) -> EndedProgress | None:
    """For a packed step that its allocation never came to."""
    cause, broken = settings.scheduler.cause(progress.end_state or ""), progress.broken_allocations
    if cause not in (Cause.SUCCESS, Cause.TIME):
        broken += 1
    if cause in (Cause.NEVER_STARTS, Cause.CANCEL) or broken >= BROKEN_ALLOCATIONS:
        return None
    return next_attempt(progress).model_copy(update={"broken_allocations": broken})


def next_attempt(progress: EndedProgress) -> EndedProgress:
    return type(progress)(
        attempt=progress.attempt + 1,
        result_bytes=0,
        token=None,
        backend_job_id=None,
        allocation=None,
        has_started=None,
        last_try=None,
        end_state=None,
        end_reason=None,
        end_status=None,
    )


def _minutes(time_limit: str) -> int | None:
    if not time_limit[:1].isdigit() or seconds(time_limit) == math.inf:
        return None
    return math.ceil(seconds(time_limit) / 60)
