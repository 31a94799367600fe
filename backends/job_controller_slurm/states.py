"""What Slurm's states and reasons mean."""

import re
from functools import lru_cache

from job_controller_batch.scheduler import Cause, Outlook, Phase

CAUSES = {
    "COMPLETED": Cause.SUCCESS,
    "FAILED": Cause.OWN_FAILURE,
    "CANCELLED": Cause.CANCEL,
    "TIMEOUT": Cause.TIME,
    "OUT_OF_MEMORY": Cause.MEMORY,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTION,
    "DEADLINE": Cause.OTHER,
    "REVOKED": Cause.OTHER,
    # These two are what we store for a job that we gave up.
    "PENDING": Cause.NEVER_STARTS,
    "FORGOTTEN": Cause.FORGOTTEN,
}

_LIVE_STATES = {
    Phase.WAITING: (
        "PENDING CONFIGURING EXPEDITING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT"
    ),
    Phase.RUNNING: "RUNNING RESIZING SIGNALING",
    Phase.PAUSED: "SUSPENDED STOPPED",
    Phase.ENDING: "COMPLETING STAGE_OUT",
}
_PHASES = dict.fromkeys(CAUSES, Phase.ENDED) | {
    state: phase for phase, states in _LIVE_STATES.items() for state in states.split()
}

# Why a job waits. The first row that fits counts. A reason that is in none is taken to pass.
# The middle column says whether the reason is about one partition, of which a job may name several.
_REASONS = (
    # Slurm has put the job on hold, and nobody will release it.
    (Outlook.LASTING, False, r".* requeued held|JobHoldMaxRequeue|DependencyNeverSatisfied|DeadLine"),
    (Outlook.LASTING, False, r"Reservation(Deleted|Invalid| .* was deleted| .* has ended)"),
    # The job alone breaks a limit.
    (Outlook.LASTING, True, r"Partition(TimeLimit|NodeLimit|Config)|MaxMemPerLimit|(Account|QOS)NotAllowed"),
    (Outlook.LASTING, True, r"(QOS|Assoc)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+"),
    # Slurm also gives these for a while after a restart, or while nodes change their features.
    (Outlook.DOUBTFUL, False, r"InvalidAccount|InvalidQOS"),
    (Outlook.DOUBTFUL, True, r"BadConstraints"),
    (Outlook.AFTER_OWN_JOBS, True, r"(QOS)?Max\w+PerUser(Limit)?"),
    # Limits that jobs share.
    (Outlook.PASSING, False, r"(QOS|Assoc)Grp\w+|Max\w+PerAccount|AssocMax(Jobs|SubmitJob)Limit"),
    (Outlook.PASSING, False, r"(QOS|Association)(Job|Resource|Time)Limit|QOSUsageThreshold|AccountingPolicy"),
    # Its turn has not come.
    (
        Outlook.PASSING,
        False,
        r"Priority|Resources|Licenses|BeginTime|Dependency|Reservation|JobArrayTaskLimit",
    ),
    (
        Outlook.PASSING,
        False,
        r"SchedDefer|FedJobLock|Cleaning|Prolog|BurstBuffer\w+|MpiPortsBusy|NvidiaImex\w+",
    ),
    # Parts of the cluster are away.
    (Outlook.PASSING, False, r"Partition(Down|Inactive)|NodeDown|FrontEndDown|ReqNodeNotAvail.*|Nodes req.*"),
    (Outlook.PASSING, False, r"Power(NotAvail|Reserved)|MaxPoweredUpNodes|Block(MaxError|FreeAction)"),
    # Why it last ended, or nothing in particular.
    (Outlook.PASSING, False, r"NonZeroExitCode|RaisedSignal.*|JobLaunchFailure|SystemFailure|OutOfMemory"),
    (Outlook.PASSING, False, r"TimeLimit|InactiveLimit|Constraints|None|"),
    # A person holds it.
    (Outlook.PASSING, False, r"JobHeld(User|Admin)|job requeued in (held|special exit) state"),
)
_CHECKABLE = ("PartitionTimeLimit", "PartitionNodeLimit", "PartitionConfig")


def phase(state: str) -> Phase:
    """sacct adds to a state, as in "CANCELLED by 1001"."""
    return _PHASES.get(state.partition(" ")[0].rstrip("+"), Phase.UNKNOWN)


def is_known_reason(reason: str) -> bool:
    return _row(reason) is not None


@lru_cache(maxsize=1024)
def outlook(reason: str, partitions: int) -> Outlook:
    found, is_of_one_partition = _row(reason) or (Outlook.PASSING, False)
    if partitions > 1 and is_of_one_partition:
        # Slurm shows the reason of the partition that it tried last. Another may only be full.
        return Outlook.UNCHECKED if reason in _CHECKABLE else Outlook.PASSING
    return found


def _row(reason: str) -> tuple[Outlook, bool] | None:
    # Some releases write underscores for spaces.
    words = reason.replace("_", " ")
    return next(((found, scope) for found, scope, pattern in _REASONS if re.fullmatch(pattern, words)), None)
