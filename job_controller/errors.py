"""The public exceptions. Their messages are written for users: the cause, then the cure."""

from collections.abc import Iterator
from contextlib import contextmanager


class ControllerError(Exception):
    """Trying again will not help until somebody changes something."""


class TransientError(ControllerError):
    """The same call may work later, so the manager repeats it and no job changes state."""


class Forbidden(ControllerError):
    """The request is well formed, but asks for more than the administrator allows."""


@contextmanager
def os_errors_as(problem: str, cure: str, kind: type[ControllerError] = ControllerError) -> Iterator[None]:
    """Turns an OSError into a ControllerError, with the system's reason between the two."""
    try:
        yield
    except OSError as error:
        raise kind(f"{problem}: {error.strerror}. {cure}") from error


@contextmanager
def errors_at(place: str) -> Iterator[None]:
    """Puts the place before the message of a ControllerError."""
    try:
        yield
    except ControllerError as error:
        raise ControllerError(f"{place}: {error}") from error
