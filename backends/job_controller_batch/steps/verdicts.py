"""Gives an ended step its verdict, the cause of its failure, and the notes for its log. No I/O."""

import os
import signal
from collections.abc import Iterator, Sequence
from datetime import timedelta

from job_controller.backend import CANCELLED, Event, Job, JobProgress, Report, State
from job_controller.staging import Published, describe_clashes, matches, show_some
from job_controller.toolkit import describe_exit, in_bytes
from job_controller_batch.progress import EndedProgress
from job_controller_batch.scheduler import Cause, Scheduler
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.receipts import Receipt
from job_controller_batch.staging.retrieval import Retrieval
from job_controller_batch.steps.retries import FailedTry

CLASHES_SHOWN = 50


def verdict(
    job: Job, retrieval: Retrieval, published: Published, settings: BatchSettings, *, met_read_only_disk: bool
) -> Report:
    receipt, clashes, scheduler = retrieval.receipt, published.clashes, settings.scheduler
    assert receipt is not None
    cause = cause_of_failure(receipt, scheduler.progress.of(job), scheduler)
    notes = [*receipt.notes, *retrieval.notes, *_unpublished(receipt, retrieval.withheld)]
    if receipt.isolation == "readonly" and (cause or met_read_only_disk):
        notes.append(
            "With isolation: readonly, the step could write only in its workdir. "
            "If it has to write elsewhere in the workspace, set isolation: auto."
        )
    if cause:
        notes += (f"{scheduler.name}'s output: {x}" for x in retrieval.scheduler_output.splitlines()[-10:])
    if cause and job.state is not State.SALVAGING:
        notes += FailedTry(settings, job.spec, scheduler.progress.of(job), receipt).why_not_again()
    if settings.is_carried and (size := job.progress.result_bytes):
        notes.append(f"{scheduler.name} carried back {in_bytes(size)}: the step's writes and its log.")
    notes += [clash.describe() for clash in clashes[:CLASHES_SHOWN]]
    if not cause and (
        paths := [path for path in receipt.holding_path if not matches(path, settings.disposable)]
    ):
        cause = (
            f"The step found the workspace at a path that goes with its job, and wrote that path into "
            f"{show_some(paths)}. Have it write relative paths. If no step reads the path there, as in "
            "a log, name the file in the `disposable` setting."
        )
    if job.state is State.SALVAGING:
        cause = CANCELLED
    if only_clashed := bool(clashes) and settings.on_conflict == "fail" and not cause:
        cause = describe_clashes(clashes, retrieval.folder.kept)
    progress = JobProgress(
        exit_code=receipt.exit_code,
        run_seconds=receipt.run_seconds,
        view_seconds=receipt.view_seconds,
        cpu_seconds=receipt.cpu_seconds,
        peak_memory=receipt.peak_memory,
        isolation=receipt.isolation,
        node=receipt.node,
        image=receipt.image or None,
        unfetched=False,
        conflicts=tuple(os.fsdecode(clash.path) for clash in clashes),
        only_clashed=only_clashed,
        side_files=tuple(map(os.fsdecode, published.side_files)),
    )
    if (left_bytes := sum(each.size for each in retrieval.left.values())) and job.progress.result_bytes:
        fetched = max(0, job.progress.result_bytes - left_bytes)
        progress = progress.model_copy(update={"result_bytes": fetched})
    if receipt.idle_before is not None:
        progress = progress.model_copy(update={"idle_before": receipt.idle_before})
    return Report(job.id, Event.FAILED if cause else Event.SUCCEEDED, cause, notes=notes, progress=progress)


def _unpublished(receipt: Receipt, withheld: Sequence[bytes]) -> Iterator[str]:
    if receipt.skipped:
        yield f"Not published, being sockets, FIFOs or our own folder: {show_some(receipt.skipped)}"
    if withheld:
        yield f"Not published, being outside the workdir (stage_out: workdir): {show_some(withheld, 100)}"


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
    if receipt.preempted or (receipt.preempted is None and cause is Cause.PREEMPTION):
        words = f"{scheduler.name}: {scheduler.state_for(Cause.PREEMPTION)}"
        return f"The step was preempted ({words}). {_exit(receipt.exit_code)}".strip()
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
        case Cause.SUCCESS | Cause.OWN_FAILURE if receipt.interrupted:
            return f"The step was stopped by a signal ({name}: {words})."
        case Cause.FORGOTTEN:
            ending = "was ended by a signal" if receipt.interrupted else "left no receipt"
            last_state = f"; its last state was {reason}" if reason else ""
            return f"The job {ending}, and {name} has forgotten it{last_state}."
    if not receipt.salvaged:
        return f"{name} ended the job: {words}."
    last_word = f" ({name}: {words}{_wait_status(progress.end_status or 0)})" if words else ""
    return f"The job ended without a receipt from its agent{last_word}."


def _wait_status(status: int) -> str:
    if number := status & 0x7F:
        name = next((f" ({each.name})" for each in signal.Signals if each == number), "")
        return f", killed by signal {number}{name}"
    return f", exit code {status >> 8}" if status else ""


def _exit(code: int | None) -> str:
    return "" if code is None else describe_exit(code)
