"""Decides what follows when the scheduler has not taken a submission: retry, wait or fail. No I/O."""

from dataclasses import dataclass
from enum import Enum, auto

from job_controller_batch.scheduler import Verdict

UNCLEAR_TRIES = 3


class Remedy(Enum):
    AGAIN = auto()
    PLAINER = auto()
    SMALLER_ARRAYS = auto()
    FEWER_AT_ONCE = auto()
    PAUSE = auto()
    FAIL = auto()


@dataclass(frozen=True)
class Refusal:
    verdict: Verdict
    tasks: int = 1
    was_plain: bool = False
    unclear_answers: int = 0
    """So far, this one included."""
    is_overdue: bool = False
    """Such jobs have been refused for refusal_timeout, while the queue showed no reason for it."""


def remedy(refusal: Refusal) -> Remedy:
    match refusal.verdict:
        case Verdict.OPTIONS_REFUSED if not refusal.was_plain:
            return Remedy.PLAINER
        case Verdict.ARRAY_REFUSED if refusal.tasks > 1:
            return Remedy.SMALLER_ARRAYS
        case Verdict.LIMIT_REACHED if refusal.tasks > 1:
            return Remedy.FEWER_AT_ONCE
        case Verdict.LIMIT_REACHED if not refusal.is_overdue:
            return Remedy.PAUSE
        case Verdict.BUSY if not refusal.is_overdue:
            return Remedy.AGAIN
        case Verdict.UNCLEAR if refusal.unclear_answers < UNCLEAR_TRIES:
            # The last try is plain, in case a script of the site dislikes our options in words of its own.
            return Remedy.PLAINER if refusal.unclear_answers == UNCLEAR_TRIES - 1 else Remedy.AGAIN
    return Remedy.FAIL
