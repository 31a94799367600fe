"""Says why a step failed, from its receipt and from the scheduler's last word. No I/O."""

import signal
from datetime import timedelta

from job_controller.staging import show_some
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import Cause, Scheduler
from job_controller_batch.staging.receipts import Receipt


def cause_of_failure(receipt: Receipt, progress: EndedProgress, scheduler: Scheduler) -> str:
    """Empty if the step succeeded."""
    cause = _first_cause(receipt, progress, scheduler)
    if cause and receipt.full_disks:
        return f"{cause.removesuffix('.')}. There was no room left in {' and '.join(receipt.full_disks)}."
    return cause


def _first_cause(receipt: Receipt, progress: EndedProgress, scheduler: Scheduler) -> str:
    cause = scheduler.cause(progress.end_state) if progress.end_state else None
    if cause is Cause.MEMORY or receipt.out_of_memory:
        words = f"{scheduler.name}: {scheduler.state_for(Cause.MEMORY)}"
        cure = "Ask for more, or use less."
        return f"The step ran out of memory ({words}). {cure} {_exit(receipt.exit_code)}".strip()
    if receipt.out_of_time:
        limit = f"The step reached its time limit of {timedelta(seconds=receipt.out_of_time)}."
        return f"{limit} Raise {scheduler.time_field}. {_exit(receipt.exit_code)}".strip()
    if receipt.problem:
        return receipt.problem + (f": {show_some(receipt.late)}" if receipt.late else "")
    is_own_end = receipt.exit_code is not None and not receipt.interrupted
    if is_own_end and (receipt.exit_code or 0) <= 128:
        return _exit(receipt.exit_code) if receipt.exit_code else ""
    if is_own_end and cause in (None, Cause.OWN_FAILURE, Cause.FORGOTTEN):
        return _exit(receipt.exit_code)
    return f"{_schedulers_verdict(cause, receipt, progress, scheduler)} {_exit(receipt.exit_code)}".strip()


def _schedulers_verdict(
    cause: Cause | None, receipt: Receipt, progress: EndedProgress, scheduler: Scheduler
) -> str:
    name, state, reason = scheduler.name, progress.end_state or "", progress.end_reason or ""
    words = f"{state} ({reason})" if reason else state
    match cause:
        case Cause.TIME:
            setting = "packing.longest_step" if progress.packed else scheduler.time_field
            limit = f"{progress.time_limit} ({name}: {state})"
            return f"The step reached its time limit of {limit}. Raise {setting}."
        case Cause.NEVER_STARTS:
            is_about_time = any(word in reason for word in ("Time", "Wall", "Config"))
            limit = f" Its time limit is {progress.time_limit}." if is_about_time else ""
            return f"{name} would never start the job, so it was cancelled: {reason}.{limit}"
        case Cause.HELD:
            return f"{name} put the job on hold, so it was cancelled: {reason}."
        case Cause.CANCEL:
            return f"The job was cancelled from outside ({name}: {words})."
        case Cause.FORGOTTEN:
            ending = "was ended by a signal" if receipt.interrupted else "left no receipt"
            last_state = f"; its last state was {reason}" if reason else ""
            return f"The job {ending}, and {name} has forgotten it{last_state}."
    if not receipt.salvaged:
        return f"{name} ended the job: {words}."
    last_word = f" ({name}: {words}{_wait_status(progress.end_status or 0)})" if words else ""
    return f"The job ended without a receipt from its wrapper{last_word}."


def _wait_status(status: int) -> str:
    if status & 0x7F:
        return f", {_signal(status & 0x7F)}"
    return f", exit code {status >> 8}" if status else ""


def _exit(code: int | None) -> str:
    if code is None:
        return ""
    if 128 < code < 128 + signal.NSIG:
        return f"The command ended with exit code {code}: {_signal(code - 128)}."
    return f"The command ended with exit code {code}."


def _signal(number: int) -> str:
    known = number in set(signal.Signals)
    return f"killed by signal {number}" + (f" ({signal.Signals(number).name})" if known else "")
