"""Decides how many allocations of one shape there should be, and which of them. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from job_controller_batch.needs import Packing
from job_controller_batch.scheduler import Outlook, Phase, QueueEntry
from job_controller_batch.steps.lingering.roster import Allocation
from job_controller_batch.steps.signals import Signals


class Stage(Enum):
    ASKED = auto()  # the scheduler may or may not have it
    QUEUED = auto()
    OPEN = auto()
    CLOSED = auto()  # by its own word or ours, it starts no more steps
    GONE = auto()  # by the scheduler's word


def stage_of(
    allocation: Allocation, signals: Signals | None, entry: QueueEntry | None, *, is_lost: bool
) -> Stage:
    """An allocation is lost if the queue does not list it, long after it was asked for."""
    if allocation.is_dismissed or (signals and signals.outcome):
        return Stage.CLOSED
    if not allocation.is_accepted:
        return Stage.ASKED
    is_over = entry and (entry.phase in (Phase.ENDING, Phase.ENDED) or entry.outlook is Outlook.LASTING)
    if is_lost or is_over:
        return Stage.GONE
    return Stage.OPEN if signals else Stage.QUEUED


@dataclass
class Load:
    """One allocation, and the live steps that have its token."""

    allocation: Allocation
    stage: Stage
    running: int = 0
    steps: int = 0


def room(loads: Sequence[Load], waiting: int, packing: Packing) -> int:
    """How many more allocations to ask for. One that only finishes its steps counts against the limit."""
    serving = [load for load in loads if load.stage in (Stage.QUEUED, Stage.OPEN)]
    serving += [load for load in loads if load.stage is Stage.ASKED and load.steps]
    finishing = sum(load.stage is Stage.CLOSED and load.running > 0 for load in loads)
    wanted = math.ceil((waiting + sum(load.running for load in serving)) / packing.steps_at_once)
    return max(0, min(waiting, min(wanted, packing.allocations - finishing) - len(serving)))


def host(loads: Sequence[Load]) -> Allocation | None:
    """The one that new steps are told to expect. Any other of the shape may take them all the same."""
    open_ones = [load.allocation for load in loads if load.stage is Stage.OPEN]
    queued = [load.allocation for load in loads if load.stage is Stage.QUEUED]
    if open_ones:
        return max(open_ones, key=lambda each: each.asked_at)
    return min(queued, key=lambda each: each.asked_at, default=None)


def needless(loads: Sequence[Load], waiting: int, *, is_leaving: bool) -> list[Load]:
    """Those to dismiss. A controller that leaves has no use for idle ones either."""

    def is_needless(load: Load) -> bool:
        if load.steps:
            return False
        if load.stage in (Stage.QUEUED, Stage.OPEN):
            return not waiting and (is_leaving or load.stage is Stage.QUEUED)
        # One that is only ASKED has lost its steps before the scheduler's answer was known.
        return True

    return [load for load in loads if is_needless(load)]
