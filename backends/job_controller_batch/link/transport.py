"""What all ways to start a session have in common."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import Backoff

# Every login shell, tcsh too, understands this line. All else travels on standard input.
# With -p, bash takes no options, functions or start-up file from its environment.
GREETING = "job-controller-is-in"
SESSION_COMMAND = f"echo {GREETING}; exec bash --noprofile --norc -p -s"
# sshd hangs up with these words once MaxAuthTries keys were wrong.
TOO_MANY_KEYS = "Too many authentication failures"
_AFTER_REFUSAL, _AFTER_BREAK = Backoff(60, 900), Backoff(0.25, 30)


class LinkDown(TransientError):
    """The cluster cannot be reached, or the link broke. What was asked of it may or may not have happened."""


class LoginRefused(ControllerError):
    """Asking again soon would only get the account locked."""


class HostKeyRefused(LoginRefused):
    """The host is not known to be the one that it claims to be."""


class LoginLapsed(LoginRefused, TransientError):
    """Jobs wait until somebody runs `job-controller login` again."""


class Stream(Protocol):
    """A running SESSION_COMMAND. Raises OSError, of which TimeoutError is one."""

    def send(self, data: bytes, timeout: float) -> None: ...

    def receive(self, timeout: float) -> bytes:
        """Some of its standard output, or b"" at the end."""

    def errors(self) -> str:
        """The end of its standard error."""

    def close(self) -> None: ...


class Transport(Protocol):
    def open_stream(self) -> Stream:
        """Logs in where needed. Raises LinkDown or LoginRefused."""

    def close(self) -> None: ...


class LoginPacer:
    """Lets one login happen at a time, and answers from memory for a while after one has failed."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failure: ControllerError | None = None
        self._failures = 0
        self._next_try = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        with self._lock:
            if self._failure and time.monotonic() < self._next_try:
                raise type(self._failure)(*self._failure.args)
            try:
                yield
            except ControllerError as error:
                self._failures = self._failures + 1 if type(error) is type(self._failure) else 1
                backoff = _AFTER_REFUSAL if isinstance(error, LoginRefused) else _AFTER_BREAK
                self._failure, self._next_try = error, time.monotonic() + backoff.pause(self._failures)
                raise
            self._failure, self._failures = None, 0
