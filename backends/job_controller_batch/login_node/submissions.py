"""scripts/login/submissions.sh: the scheduler's commands, and the fate of a submission."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum
from typing import NamedTuple

from job_controller_batch.layout import Layout
from job_controller_batch.link.shell import Shell
from job_controller_batch.scheduler import Answer


class Attempt(Enum):
    """What is known of a submit command whose answer the controller does not have."""

    UNTRIED = b"untried"
    BUSY = b"busy"
    SILENT = b"silent"


class Claim(NamedTuple):
    job_folder: str
    first_try: int


def run_scheduler(shell: Shell, command: Sequence[str], seconds: float, stdin: bytes = b"") -> Answer:
    return read_answer(shell.call(f"run {command[0]}", "run_scheduler", round(seconds), *command, data=stdin))


def submit(shell: Shell, folder: str, command: Sequence[str], seconds: float) -> Answer:
    """Runs the command at most once for this folder, and keeps its answer there."""
    return read_answer(shell.call("submit a job", "submit", folder, round(seconds), *command))


def recall_submission(shell: Shell, folder: str, seconds: float) -> Answer | Attempt:
    """After `seconds`, a command that has not answered is taken to be dead."""
    recalled = shell.call("find a submission", "recall_submission", folder, round(seconds))
    outcome, _, answer = recalled.partition(b"\0")
    return read_answer(answer) if outcome == b"answered" else Attempt(outcome)


def void_submission(shell: Shell, layout: Layout, token: str) -> bool:
    """False if that comes too late. Else none of its jobs will ever start a step."""
    fate = shell.call("withdraw a job", "void_submission", layout.submission(token), layout.trash)
    return fate.strip() == b"void"


def withdraw(shell: Shell, layout: Layout, claims: Iterable[Claim], *, cancel: bool) -> set[str]:
    """Claims jobs as a wrapper would. Returns the ids of those that no wrapper had claimed first."""
    words = [word for claim in claims for word in (claim.job_folder, str(claim.first_try))]
    if not words:
        return set()
    answer = shell.call("withdraw jobs", "withdraw", layout.signals, "cancel" if cancel else "", *words)
    return set(answer.decode(errors="replace").split())


def last_lines(shell: Shell, files: Sequence[str]) -> dict[str, str]:
    lines = shell.call("read the scheduler's output", "last_lines", *files).decode(errors="replace")
    return dict(zip(files, lines.split("\0"), strict=False))


def read_answer(printed: bytes) -> Answer:
    status, output, errors = [*printed.decode(errors="replace").split("\0"), "", ""][:3]
    return Answer(int(status) if re.fullmatch("[0-9]{1,3}", status) else 1, output, errors)
