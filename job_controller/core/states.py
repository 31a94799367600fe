"""The one state machine of a job."""

from enum import StrEnum


class State(StrEnum):
    ACCEPTED = "accepted"  # in the journal; no backend has heard of it
    SUBMITTING = "submitting"  # the backend may or may not have it
    PENDING = "pending"
    RUNNING = "running"
    COLLECTING = "collecting"  # it has ended, and its results are on their way
    STOPPING = "stopping"
    SALVAGING = "salvaging"  # it was stopped, and what it had written is on its way
    FINISHED = "finished"
    FAILED = "failed"
    STOPPED = "stopped"

    @property
    def is_final(self) -> bool:
        return self in (State.FINISHED, State.FAILED, State.STOPPED)

    @property
    def status(self) -> str:
        """REANA's word for this state."""
        if self.is_final:
            return self.value
        return "queued" if self in (State.ACCEPTED, State.SUBMITTING, State.PENDING) else "running"


class Event(StrEnum):
    # Reported by backends.
    WAITING = "waiting"  # no change of state: carries a reason, details or notes
    QUEUED = "queued"
    STARTED = "started"
    ENDED = "ended"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    RETRY = "retry"  # submit it again
    # Raised by the controller.
    SUBMIT = "submit"
    CANCEL = "cancel"
    FETCH = "fetch"
    SETTLE = "settle"  # the user has settled all its clashes


TRANSITIONS: dict[tuple[State, Event], State] = {
    (State.ACCEPTED, Event.SUBMIT): State.SUBMITTING,
    (State.ACCEPTED, Event.CANCEL): State.STOPPED,
    (State.SUBMITTING, Event.QUEUED): State.PENDING,
    (State.SUBMITTING, Event.STARTED): State.RUNNING,
    (State.SUBMITTING, Event.ENDED): State.COLLECTING,
    (State.SUBMITTING, Event.FAILED): State.FAILED,
    (State.SUBMITTING, Event.CANCEL): State.STOPPING,
    (State.PENDING, Event.STARTED): State.RUNNING,
    (State.PENDING, Event.ENDED): State.COLLECTING,
    (State.PENDING, Event.FAILED): State.FAILED,
    (State.PENDING, Event.RETRY): State.SUBMITTING,
    (State.PENDING, Event.CANCEL): State.STOPPING,
    (State.RUNNING, Event.QUEUED): State.PENDING,
    (State.RUNNING, Event.ENDED): State.COLLECTING,
    (State.RUNNING, Event.CANCEL): State.STOPPING,
    (State.COLLECTING, Event.SUCCEEDED): State.FINISHED,
    (State.COLLECTING, Event.FAILED): State.FAILED,
    (State.COLLECTING, Event.RETRY): State.SUBMITTING,
    (State.STOPPING, Event.ENDED): State.SALVAGING,
    (State.STOPPING, Event.FAILED): State.STOPPED,
    (State.SALVAGING, Event.SUCCEEDED): State.STOPPED,
    (State.SALVAGING, Event.FAILED): State.STOPPED,
    (State.FAILED, Event.FETCH): State.COLLECTING,
    (State.FAILED, Event.SETTLE): State.FINISHED,
    (State.STOPPED, Event.FETCH): State.SALVAGING,
}
