"""Decides how a job stands, from its agent's signals and from the scheduler's queue. No I/O."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace

from job_controller.backend import Event, State
from job_controller_batch.scheduler import Cause, Outlook, Phase, QueueEntry
from job_controller_batch.settings import BatchSettings
from job_controller_batch.steps.signals import Signals

WAITING_IN_ALLOCATION = "Waiting for a place in its allocation."


@dataclass(frozen=True, kw_only=True)
class Facts:
    state: State
    is_packed: bool = False
    first_try: int = 0
    signals: Signals | None = None
    is_withdrawn: bool = False
    """A cancel took it out of the queue before its step could start."""
    has_unsure_cancel: bool = False
    entry: QueueEntry | None = None
    doubted_for: float = 0
    """Seconds since the entry's outlook became DOUBTFUL."""
    node_failure: str = ""
    """Set if the node that the signals name is known to have failed."""
    unreadable: str = ""
    """The error, if the queue's line about the job cannot be read."""
    missing_for: float | None = None
    """Seconds between the first and the last look at the queue that did not find it."""
    history: QueueEntry | None = None
    last_state: str = ""

    @property
    def outcome(self) -> str:
        return self.signals.outcome if self.signals else ""

    @property
    def awaits_scheduler(self) -> bool:
        """The job is about to end, and only the scheduler can say when and why."""
        return self.has_unsure_cancel or self.outcome == "interrupted"


@dataclass(frozen=True)
class StatusDecision:
    event: Event | None = None
    """None if there is no news."""
    reason: str = ""
    last_word: QueueEntry | None = None
    """With ENDED: the scheduler's, or ours in its place."""
    must_cancel: bool = False
    suspects_node: bool = False


def most_alive(entries: Sequence[QueueEntry]) -> QueueEntry | None:
    """A job has several entries if it is packed, or if the site has submitted it twice."""

    def rank(entry: QueueEntry) -> tuple[bool, bool, bool]:
        return (
            entry.phase is Phase.ENDED,
            entry.phase is Phase.WAITING,
            entry.outlook is not Outlook.PASSING,
        )

    return min(entries, key=rank, default=None)


def decide_status(facts: Facts, settings: BatchSettings) -> StatusDecision:
    entry = facts.entry
    if facts.outcome == "done":
        # What the scheduler says of an allocation is not about a step that ran to its end in it.
        is_about_step = entry is not None and entry.phase is Phase.ENDED and not facts.is_packed
        last_word = entry if is_about_step else None
        return StatusDecision(
            Event.ENDED, last_word=last_word, must_cancel=bool(last_word and last_word.stays_listed)
        )
    if facts.is_withdrawn or (facts.outcome == "withdrawn" and facts.is_packed):
        return StatusDecision(Event.ENDED)
    if entry:
        return _listed(facts, entry, settings)
    if facts.missing_for is not None and (verdict := _missing(facts, facts.missing_for, settings)):
        return verdict
    if facts.signals and facts.state is State.PENDING and not facts.outcome:
        return StatusDecision(Event.STARTED, facts.unreadable)
    if facts.unreadable:
        return StatusDecision(Event.WAITING, facts.unreadable, must_cancel=_is_to_be_stopped(facts))
    return StatusDecision()


def _listed(facts: Facts, entry: QueueEntry, settings: BatchSettings) -> StatusDecision:
    if entry.phase is Phase.ENDED or (entry.phase is Phase.UNKNOWN and facts.outcome):
        return StatusDecision(Event.ENDED, last_word=entry, must_cancel=entry.stays_listed)
    if facts.state is State.STOPPING:
        return StatusDecision(must_cancel=entry.phase is not Phase.ENDING and _is_to_be_stopped(facts))

    scheduler = settings.scheduler
    words = sys.intern(f"{scheduler.name}: {entry.words}")  # very many jobs may keep it
    is_requeued = facts.signals is not None and facts.first_try + entry.restarts > facts.signals.try_number
    has_started = facts.signals is not None and not is_requeued
    if has_started or entry.phase in (Phase.RUNNING, Phase.PAUSED):
        if facts.signals is None and facts.is_packed:
            return StatusDecision(Event.QUEUED, WAITING_IN_ALLOCATION)
        return StatusDecision(Event.STARTED, words if entry.phase in (Phase.PAUSED, Phase.UNKNOWN) else "")

    is_overdue = entry.outlook is Outlook.DOUBTFUL and facts.doubted_for >= settings.refusal_timeout
    if entry.phase is Phase.WAITING and (entry.outlook is Outlook.LASTING or is_overdue):
        last_word = replace(entry, state=scheduler.state_for(Cause.NEVER_STARTS))
        return StatusDecision(Event.ENDED, last_word=last_word, must_cancel=True)
    is_suspect = is_requeued and facts.outcome != "requeued"
    if is_suspect and facts.node_failure:
        # The scheduler has requeued the job by itself, which would run the step twice.
        state = scheduler.state_for(Cause.NODE_FAILURE)
        last_word = replace(entry, state=state, reason=facts.node_failure, wait_status=0)
        return StatusDecision(Event.ENDED, last_word=last_word, must_cancel=True)
    return StatusDecision(Event.QUEUED, words, suspects_node=is_suspect)


def _missing(facts: Facts, missing_for: float, settings: BatchSettings) -> StatusDecision | None:
    """Absence proves nothing at once: the agent's signal may only be late."""
    history, scheduler = facts.history, settings.scheduler
    if history and history.phase is Phase.ENDED:
        return StatusDecision(Event.ENDED, last_word=history)
    if history and facts.state is not State.STOPPING:
        reason = (
            f"{scheduler.queue_program} does not list the job, but by the accounts it is {history.state}."
        )
        has_begun = facts.signals is not None and facts.state is State.PENDING
        return StatusDecision(Event.STARTED if has_begun else Event.WAITING, reason)
    # With a receipt or a cancel, there is nothing more to wait for.
    if missing_for >= settings.sync_timeout or (facts.awaits_scheduler and missing_for > 0):
        state = scheduler.state_for(Cause.FORGOTTEN)
        last_word = QueueEntry(phase=Phase.ENDED, state=state, reason=facts.last_state)
        # In case it only hides from the queue.
        return StatusDecision(Event.ENDED, last_word=last_word, must_cancel=True)
    return None


def _is_to_be_stopped(facts: Facts) -> bool:
    """An allocation stops a packed step itself, and goes on with the others."""
    return facts.state is State.STOPPING and not facts.is_packed
