"""Decides whether an ended step is submitted again. No I/O."""

import math

from job_controller.backend import JobSpec
from job_controller_agent.files.globs import fingerprint
from job_controller_agent.node.continuing import MOST_TRIES
from job_controller_batch import resources
from job_controller_batch.needs import seconds
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import Cause, Scheduler
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.receipts import Receipt

BROKEN_ALLOCATIONS = 3

_CONTINUED = (Cause.TIME, Cause.PREEMPTION)
_NAMES_IN_CONFIG = {
    Cause.NODE_FAILURE: "node_failure",
    Cause.PREEMPTION: "preemption",
    Cause.MEMORY: "memory",
    Cause.TIME: "time",
}


def cause_of_end(scheduler: Scheduler, progress: EndedProgress, receipt: Receipt) -> Cause:
    """A job whose command ends in good time is no time-out or preemption to the scheduler."""
    if receipt.out_of_memory:
        return Cause.MEMORY
    cause = scheduler.cause(progress.end_state or "")
    if cause is Cause.CANCEL and not progress.packed:
        return cause
    return Cause.TIME if receipt.out_of_time else Cause.PREEMPTION if receipt.preempted else cause


def after_failure(
    settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
) -> EndedProgress | None:
    """The change that starts another try, or None if there is to be none."""
    if spec.options.get("continue_from") and not _why_not_continued(settings, spec, progress, receipt):
        change: EndedProgress | str = next_attempt(progress)
    else:
        change = _retry(settings, spec, progress, receipt)
    if isinstance(change, str):
        return None
    saved = saved_by(spec, receipt) or progress.saved
    return change.model_copy(update={"has_earlier_tries": True, "saved": saved})


def why_not_again(
    settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
) -> list[str]:
    """Notes for a failed step whose user may have expected another try."""
    notes = [_retry(settings, spec, progress, receipt)]
    if cause_of_end(settings.scheduler, progress, receipt) in _CONTINUED:
        notes.append(_why_not_continued(settings, spec, progress, receipt))
    return [note for note in notes if note and isinstance(note, str)]


def _why_not_continued(
    settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
) -> str:
    cause = cause_of_end(settings.scheduler, progress, receipt)
    if not spec.options.get("continue_from"):
        return "If the step saves its state, name those files in `continue_from`, and it goes on from them."
    if cause not in _CONTINUED or receipt.problem:
        return "It does not continue after such a failure."
    if max(progress.attempt, receipt.earlier_tries) + 1 >= MOST_TRIES:
        return f"It does not continue, since it has had {MOST_TRIES} tries."
    if cause is Cause.TIME and (receipt.stalled or saved_by(spec, receipt) in ("", progress.saved)):
        return "It does not continue, since this try has changed no file that `continue_from` names."
    return ""


def saved_by(spec: JobSpec, receipt: Receipt) -> str:
    files = {path: each.sha256 for path, each in receipt.manifest.written.items() if each.sha256}
    return fingerprint(files, resources.continued_files(spec))


def _retry(
    settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
) -> EndedProgress | str:
    """Or else why not, if `retries` covers the cause."""
    name = _NAMES_IN_CONFIG.get(cause_of_end(settings.scheduler, progress, receipt))
    retries = settings.retries
    if not retries or name not in retries.after:
        return ""
    if progress.retries + 1 >= retries.tries:
        return f"It is not tried again, since retries.tries is {retries.tries}."
    raised = progress.raised
    if name in ("memory", "time") and retries.factor > 1:
        if name == "memory":
            amount = resources.mebibytes_asked(settings, resources.request_for(settings, spec, raised).needs)
        elif receipt.out_of_time:
            amount = math.ceil(receipt.out_of_time / 60)
        else:
            amount = _minutes(progress.time_limit or "")
        if not amount:
            return f"It is not tried again, since it asks for no amount of {name} that could grow."
        if not (larger := resources.grown(settings, name, amount, retries.factor)):
            return f"It is not tried again, since caps.{name} allows no more."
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
