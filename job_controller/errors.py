"""The public exceptions. Their messages are written for users: the cause, then the cure."""


class ControllerError(Exception):
    """Trying again will not help until somebody changes something."""


class TransientError(ControllerError):
    """The same call may work later, so the manager repeats it and no job changes state."""


class Forbidden(ControllerError):
    """The request is well formed, but asks for more than the administrator allows."""
