"""Gives a step whose results are published its verdict, and the notes for its log. No I/O."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from job_controller.backend import CANCELLED, Event, Job, JobProgress, Report, State
from job_controller.staging import Published, describe_clashes, matches, show_some
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.receipts import Receipt
from job_controller_batch.steps.carrying import in_bytes
from job_controller_batch.steps.causes import cause_of_failure

CLASHES_SHOWN = 50


@dataclass(frozen=True, kw_only=True)
class Results:
    receipt: Receipt
    published: Published
    kept: Path
    """Where the step's side of each clash is."""
    withheld: Sequence[bytes] = ()
    left_bytes: int = 0
    notes: Sequence[str] = ()
    scheduler_output: str = ""
    met_read_only_disk: bool = False
    has_left_results: bool = False
    """Of its workspace."""


def verdict(job: Job, results: Results, settings: BatchSettings) -> Report:
    receipt, clashes, scheduler = results.receipt, results.published.clashes, settings.scheduler
    cause = cause_of_failure(receipt, scheduler.progress.of(job), scheduler)
    notes = _notes(results, scheduler.name, has_failed=bool(cause))
    if settings.is_carried and (size := job.progress.result_bytes):
        notes.append(f"{scheduler.name} carried back {in_bytes(size)}: the step's writes and its log.")
    notes += [clash.describe() for clash in clashes[:CLASHES_SHOWN]]
    if clashes and settings.on_conflict == "fail" and not cause:
        cause = describe_clashes(clashes, results.kept)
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
    progress = JobProgress(
        exit_code=receipt.exit_code,
        run_seconds=receipt.run_seconds,
        view_seconds=receipt.view_seconds,
        cpu_seconds=receipt.cpu_seconds,
        peak_memory=receipt.peak_memory,
        isolation=receipt.isolation,
        node=receipt.node,
        unfetched=False,
        conflicts=tuple(os.fsdecode(clash.path) for clash in clashes),
    )
    if results.left_bytes and job.progress.result_bytes:
        fetched = max(0, job.progress.result_bytes - results.left_bytes)
        progress = progress.model_copy(update={"result_bytes": fetched})
    if receipt.idle_before is not None:
        progress = progress.model_copy(update={"idle_before": receipt.idle_before})
    return Report(job.id, Event.FAILED if cause else Event.SUCCEEDED, cause, notes=notes, progress=progress)


def _notes(results: Results, scheduler_name: str, *, has_failed: bool) -> list[str]:
    receipt = results.receipt
    notes = [*receipt.notes, *results.notes]
    if equal := results.published.equal:
        notes.append(
            f"Somebody else wrote the same content while the step ran, and it is kept once: "
            f"{show_some(equal)}. If each step adds to such a file, name it in the `append` setting."
        )
    if receipt.late and results.has_left_results:
        notes.append("If the site has purged a result that was left there, `run --resume` makes it again.")
    if receipt.skipped:
        notes.append(f"Not published, being sockets, FIFOs or our own folder: {show_some(receipt.skipped)}")
    if results.withheld:
        outside = show_some(results.withheld, 100)
        notes.append(f"Not published, being outside the workdir (stage_out: workdir): {outside}")
    if receipt.isolation == "readonly" and (has_failed or results.met_read_only_disk):
        notes.append(
            "With isolation: readonly, the step could write only in its workdir. "
            "If it has to write elsewhere in the workspace, set isolation: auto."
        )
    if has_failed:
        notes += (
            f"{scheduler_name}'s output: {line}" for line in results.scheduler_output.splitlines()[-10:]
        )
    return notes
