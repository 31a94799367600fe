"""Says why a step failed, from its receipt and from Slurm's verdict. No I/O."""

import signal
from collections.abc import Mapping
from typing import Any

from job_controller.staging import show_some
from job_controller_slurm.receipts import Receipt
from job_controller_slurm.tracker import FORGOTTEN

_OUT_OF_MEMORY = "The step ran out of memory (Slurm: OUT_OF_MEMORY). Ask for more, or use less."


def cause_of_failure(receipt: Receipt, details: Mapping[str, Any]) -> str:
    """Empty if the step succeeded. `details` are the job's, with what the tracker learned from Slurm."""
    state = details.get("slurm_state") or ""
    if state == "OUT_OF_MEMORY" or receipt.out_of_memory:
        return f"{_OUT_OF_MEMORY} {_exit(receipt.exit_code)}".strip()
    if receipt.problem:
        return receipt.problem + (f": {show_some(receipt.late)}" if receipt.late else "")
    is_own_end = receipt.exit_code is not None and not receipt.interrupted
    if is_own_end and (receipt.exit_code or 0) <= 128:
        return _exit(receipt.exit_code) if receipt.exit_code else ""
    if is_own_end and state in ("", "FAILED", FORGOTTEN):
        return _exit(receipt.exit_code)
    return f"{_slurms_verdict(details, receipt)} {_exit(receipt.exit_code)}".strip()


def _slurms_verdict(details: Mapping[str, Any], receipt: Receipt) -> str:
    state, reason = details.get("slurm_state") or "", details.get("slurm_reason") or ""
    words = f"{state} ({reason})" if reason else state
    if state == "TIMEOUT":
        cure = "Raise packing.longest_step" if details.get("packed") else "Raise slurm_time"
        return f"The step reached its time limit of {details['time_limit']} (Slurm: TIMEOUT). {cure}."
    if state == "PENDING":
        limit = f" Its time limit is {details['time_limit']}." if "Time" in reason or "Wall" in reason else ""
        return f"Slurm would never start the job, so it was cancelled: {reason}.{limit}"
    if state.startswith("CANCELLED"):
        return f"The job was cancelled from outside (Slurm: {words})."
    if state == FORGOTTEN:
        ending = "was ended by a signal" if receipt.interrupted else "left no receipt"
        return f"The job {ending}, and Slurm has forgotten it" + (
            f"; its last state was {reason}." if reason else "."
        )
    if not receipt.salvaged:
        return f"Slurm ended the job: {words}."
    status = details.get("slurm_status") or 0
    ending = (
        f", {_signal(status & 0x7F)}" if status & 0x7F else f", exit code {status >> 8}" if status else ""
    )
    return f"The job ended without a receipt from its wrapper (Slurm: {words}{ending})."


def _exit(code: int | None) -> str:
    if code is None:
        return ""
    if 128 < code < 128 + signal.NSIG:
        return f"The command ended with exit code {code}: {_signal(code - 128)}."
    return f"The command ended with exit code {code}."


def _signal(number: int) -> str:
    known = number in set(signal.Signals)
    return f"killed by signal {number}" + (f" ({signal.Signals(number).name})" if known else "")
