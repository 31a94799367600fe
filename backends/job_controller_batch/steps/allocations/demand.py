"""Decides how many allocations of one shape there should be, and which of them. No I/O."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum, auto

from job_controller_batch.needs import Packing
from job_controller_batch.scheduler import Outlook, Phase, QueueEntry
from job_controller_batch.steps.allocations.roster import Order
from job_controller_batch.steps.signals import Signals


class Stage(IntEnum):
    """Of one allocation, from the most use to a waiting step to the least."""

    OPEN = auto()
    QUEUED = auto()
    ASKED = auto()  # the scheduler may or may not have it
    CLOSED = auto()  # by its own word or ours, it starts no more steps
    GONE = auto()  # by the scheduler's word


def lingers(shape: str) -> bool:
    """Otherwise the name of its one batch of steps follows a dash."""
    return "-" not in shape


def stage_of(order: Order, signals: Signals | None, entry: QueueEntry | None, *, is_lost: bool) -> Stage:
    """An allocation is lost if the queue does not list it, long after it was asked for."""
    if order.is_dismissed or (signals and signals.outcome):
        return Stage.CLOSED
    if not order.is_accepted:
        return Stage.ASKED
    is_over = entry and (entry.phase in (Phase.ENDING, Phase.ENDED) or entry.outlook is Outlook.LASTING)
    if is_lost or is_over:
        return Stage.GONE
    return Stage.OPEN if signals else Stage.QUEUED


@dataclass
class Load:
    """One order. The lists have an item for each of its allocations."""

    order: Order
    stages: list[Stage]
    running: list[int]
    has_steps: bool = False
    """A live step has its token."""

    @property
    def stage(self) -> Stage:
        return min(self.stages)


def shortfall(loads: Sequence[Load], waiting: int, packing: Packing) -> tuple[int, int]:
    """How many more allocations to ask for, and how many steps each is to run at once."""
    room = packing.allocations
    for load in loads:
        for stage, running in zip(load.stages, load.running, strict=True):
            if stage <= Stage.ASKED:
                waiting -= max(0, load.order.slots - running)
            # One that only finishes its steps counts against the limit.
            room -= stage <= Stage.ASKED or (stage is Stage.CLOSED and running > 0)
    count = max(0, min(room, math.ceil(waiting / packing.steps_at_once)))
    return count, packing.steps_at_once if packing.linger else min(waiting, packing.steps_at_once)


def expected(loads: Sequence[Load]) -> Load | None:
    """The one that waiting steps are told to expect. Any other of the shape may take them all the same."""
    if open_ones := [load for load in loads if load.stage is Stage.OPEN]:
        return max(open_ones, key=lambda load: load.order.asked_at)
    queued = [load for load in loads if load.stage is Stage.QUEUED]
    return min(queued, key=lambda load: load.order.asked_at, default=None)


def needless(loads: Sequence[Load], *, steps_wait: bool, keeps_idle: bool) -> list[Load]:
    """Those to dismiss. While steps seem to wait, one that has closed may have claimed some of them."""
    stages = {Stage.GONE}
    if not steps_wait:
        stages |= {Stage.CLOSED, Stage.QUEUED} if keeps_idle else {Stage.CLOSED, Stage.QUEUED, Stage.OPEN}
    return [load for load in loads if load.stage in stages and not load.has_steps]
