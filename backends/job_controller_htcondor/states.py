"""What HTCondor's states and reasons for a hold mean."""

import re
from typing import NamedTuple

from job_controller_batch.scheduler import Cause, Outlook, Phase

# HTCondor has words for only some of these.
CAUSES = {
    "Completed": Cause.SUCCESS,
    "Failed": Cause.OWN_FAILURE,
    "Removed": Cause.CANCEL,
    "Held": Cause.HELD,
    "TimeLimit": Cause.TIME,
    "OutOfMemory": Cause.MEMORY,
    "MachineLost": Cause.NODE_FAILURE,
    "Evicted": Cause.PREEMPTION,
    "Idle": Cause.NEVER_STARTS,
    "Forgotten": Cause.FORGOTTEN,
}
IDLE, RUNNING, REMOVED, COMPLETED, HELD = 1, 2, 3, 4, 5
_LIVE = {
    IDLE: (Phase.WAITING, "Idle"),
    RUNNING: (Phase.RUNNING, "Running"),
    REMOVED: (Phase.ENDING, "Removed"),
    6: (Phase.RUNNING, "TransferringOutput"),
    7: (Phase.PAUSED, "Suspended"),
}

# HoldReasonCode. By condor_hold, or submitted on hold:
_BY_A_PERSON = (1, 15)
_FOR_MEMORY = (34,)
_FOR_TIME = (46, 47)
# By an expression of the pool or of the machine, so that only the words tell why:
_BY_POLICY = (3, 21, 26)
# The step has not begun, and the next start may work: its inputs did not arrive, or its image was not pulled.
_CURED_BY_RELEASE = (13, 35)
MOST_HOLDS = 3
RELEASE_WHEN = (
    f"member(HoldReasonCode, {{{', '.join(map(str, _CURED_BY_RELEASE))}}}) && NumHolds < {MOST_HOLDS}"
)

# allowed_execute_duration misses a job that begins within the second in which it was matched.
_OVERDUE = (
    "JobStatus == 2 && TransferringOutput =!= true && JobCurrentStartExecutingDate >= JobCurrentStartDate"
    " && time() - JobCurrentStartExecutingDate > MaxRuntime"
)
# HTCondor would go on for ever, as with a container that does not start.
MOST_STARTS = 20
_RESTLESS = f"(NumShadowStarts > {MOST_STARTS}) =?= true"
HOLD_WHEN = f"({_OVERDUE}) =?= true || {_RESTLESS}"
HOLD_REASON = f'{_RESTLESS} ? "it was started {MOST_STARTS} times in vain" : "its run time is over"'


class Meaning(NamedTuple):
    phase: Phase
    state: str
    reason: str = ""
    outlook: Outlook = Outlook.PASSING


def of_live_job(status: int) -> Meaning:
    return Meaning(*_LIVE.get(status, (Phase.UNKNOWN, f"JobStatus {status}")))


def of_hold(code: int, holds: int, reason: str) -> Meaning:
    if code in _BY_A_PERSON:
        return Meaning(Phase.WAITING, "Held", reason)
    if code in _CURED_BY_RELEASE and holds < MOST_HOLDS:
        return Meaning(Phase.WAITING, "Held", f"it will be released. {reason}", Outlook.DOUBTFUL)
    limit = "OutOfMemory" if code in _FOR_MEMORY else "TimeLimit" if code in _FOR_TIME else ""
    if limit := limit or (_limit_in(reason) if code in _BY_POLICY else ""):
        return Meaning(Phase.ENDED, f"{limit} - {reason}")
    return Meaning(Phase.ENDED, "Held", reason)


def of_removal(reason: str) -> Meaning:
    if limit := "" if reason.startswith("via condor_rm") else _limit_in(reason):
        return Meaning(Phase.ENDED, f"{limit} - {reason}")
    if "JobStatus == 1 && NumJobStarts > 0" in reason:
        return Meaning(Phase.ENDED, "Evicted")
    return Meaning(Phase.ENDED, "Removed", reason)


def _limit_in(reason: str) -> str:
    """A reason that only quotes the expression may name every limit."""
    if "evaluated to TRUE" in reason:
        return ""
    if re.search("memory", reason, re.IGNORECASE):
        return "OutOfMemory"
    return "TimeLimit" if re.search("(wall|run) ?time", reason, re.IGNORECASE) else ""
