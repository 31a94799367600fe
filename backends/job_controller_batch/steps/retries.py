"""Decides whether an ended step is submitted again. No I/O."""

import math

from job_controller.backend import JobSpec
from job_controller_agent.files.globs import fingerprint
from job_controller_agent.node.continuing import MOST_TRIES
from job_controller_batch import resources
from job_controller_batch.needs import seconds
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import Cause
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


class FailedTry:
    def __init__(
        self, settings: BatchSettings, spec: JobSpec, progress: EndedProgress, receipt: Receipt
    ) -> None:
        self._settings, self._spec, self._progress, self._receipt = settings, spec, progress, receipt

    @property
    def cause(self) -> Cause:
        """A job whose command ends in good time is no time-out or preemption to the scheduler."""
        receipt, cause = self._receipt, self._settings.scheduler.cause(self._progress.end_state or "")
        if receipt.out_of_memory:
            return Cause.MEMORY
        if cause is Cause.CANCEL and not self._progress.packed:
            return cause
        return Cause.TIME if receipt.out_of_time else Cause.PREEMPTION if receipt.preempted else cause

    @property
    def saved(self) -> str:
        """The fingerprint of its files of `continue_from`."""
        files = {path: each.sha256 for path, each in self._receipt.manifest.written.items() if each.sha256}
        return fingerprint(files, resources.continued_files(self._spec))

    def next_try(self) -> EndedProgress | None:
        """The change that starts it, or None if there is to be none."""
        change = self._retry() if self._why_not_continued() else next_attempt(self._progress)
        if isinstance(change, str):
            return None
        saved = self.saved or self._progress.saved
        return change.model_copy(update={"has_earlier_tries": True, "saved": saved})

    def why_not_again(self) -> list[str]:
        """Notes for a user who may have expected another try."""
        notes = [self._retry(), self._why_not_continued() if self.cause in _CONTINUED else ""]
        return [note for note in notes if note and isinstance(note, str)]

    def _why_not_continued(self) -> str:
        progress, receipt = self._progress, self._receipt
        if not self._spec.options.get("continue_from"):
            return (
                "If the step saves its state, name those files in `continue_from`, and it goes on from them."
            )
        if self.cause not in _CONTINUED or receipt.problem:
            return "It does not continue after such a failure."
        if max(progress.attempt, receipt.earlier_tries) + 1 >= MOST_TRIES:
            return f"It does not continue, since it has had {MOST_TRIES} tries."
        if self.cause is Cause.TIME and (receipt.stalled or self.saved in ("", progress.saved)):
            return "It does not continue, since this try has changed no file that `continue_from` names."
        return ""

    def _retry(self) -> EndedProgress | str:
        """Or else why not, if `retries` covers the cause."""
        settings, progress, raised = self._settings, self._progress, self._progress.raised
        name, retries = _NAMES_IN_CONFIG.get(self.cause), settings.retries
        if not retries or name not in retries.after:
            return ""
        if progress.retries + 1 >= retries.tries:
            return f"It is not tried again, since retries.tries is {retries.tries}."
        if name in ("memory", "time") and retries.factor > 1:
            if name == "memory":
                needs = resources.request_for(settings, self._spec, raised).needs
                amount = resources.mebibytes_asked(settings, needs)
            elif self._receipt.out_of_time:
                amount = math.ceil(self._receipt.out_of_time / 60)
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
