"""Why a container on the stand-in node cannot start yet."""


class MustWait(Exception):
    """Carries the reason and message that a kubelet would give."""

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message
