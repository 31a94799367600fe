"""Decides whether an ended step is submitted again. No I/O."""

from typing import Any

from job_controller.backend import Event, Job, Report
from job_controller_slurm import resources
from job_controller_slurm.needs import mebibytes, seconds
from job_controller_slurm.receipts import Receipt
from job_controller_slurm.settings import SlurmSettings

TRIES_AN_ATTEMPT = 1000
"""Slurm's own requeues count up from an attempt's first try, so attempts never share a folder."""
BROKEN_ALLOCATIONS = 3

_KINDS = {
    "NODE_FAIL": "node_failure",
    "BOOT_FAIL": "node_failure",
    "PREEMPTED": "preemption",
    "OUT_OF_MEMORY": "memory",
    "TIMEOUT": "time",
}
_OF_ONE_ATTEMPT = (
    "token",
    "backend_job_id",
    "allocation",
    "try",
    "slurm_state",
    "slurm_reason",
    "slurm_status",
)


def first_try(job: Job) -> int:
    return int(job.details.get("attempt", 0)) * TRIES_AN_ATTEMPT


def after_failure(settings: SlurmSettings, job: Job, receipt: Receipt) -> dict[str, str] | None:
    """The resources to raise for another try, or None if there is to be none."""
    kind = "memory" if receipt.out_of_memory else _KINDS.get(job.details.get("slurm_state") or "")
    retries = settings.retries
    if not retries or kind not in retries.after or job.details.get("retries", 0) + 1 >= retries.tries:
        return None
    raised: dict[str, str] = job.details.get("raised", {})
    if kind not in ("memory", "time"):
        return raised
    memory, limit = (
        resources.request_for(settings, job.spec, raised).needs.memory,
        job.details.get("time_limit"),
    )
    if kind == "memory":
        amount = mebibytes(memory) if memory else 0
    else:
        amount = (
            int(-(-seconds(limit) // 60)) if limit and limit[0].isdigit() and seconds(limit) < 1e12 else 0
        )
    larger = resources.grown(settings, kind, amount, retries.factor)
    return {**raised, kind: larger} if larger else None


def after_no_start(job: Job) -> Report | None:
    """For a packed step that its allocation never came to."""
    state = job.details.get("slurm_state") or ""
    broken = job.details.get("broken_allocations", 0) + (state not in ("COMPLETED", "TIMEOUT"))
    if state == "PENDING" or state.startswith("CANCELLED") or broken >= BROKEN_ALLOCATIONS:
        return None
    return again(job, (), broken_allocations=broken)


def again(job: Job, notes: tuple[str, ...], **details: Any) -> Report:
    details |= {"attempt": job.details.get("attempt", 0) + 1, "result_bytes": 0}
    return Report(job.id, Event.RETRY, "", {**dict.fromkeys(_OF_ONE_ATTEMPT), **details}, notes)
