"""Gets along with the other processes on a standing login, whose server allows only MaxSessions in all."""

import math
import subprocess
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from job_controller_batch.link.children import Child, run_briefly
from job_controller_batch.link.standing_login import StandingLogin
from job_controller_batch.link.transport import LinkDown

_REFUSAL = "Session open refused by peer"
_TICK = 0.5
_IDLE_SECONDS = 1.0
_TRIES = 8


class SharedSessions:
    def __init__(self, login: StandingLogin, host: str, timeout: float, closed: threading.Event) -> None:
        self._login, self._host, self._timeout, self._closed = login, host, timeout, closed
        self._held: list[_SharedStream] = []
        self._lock = threading.Lock()
        self._has_got_in = False

    def await_place(self, ssh: Sequence[str]) -> None:
        """rsync cannot tell a refused session from a broken link, so where that is likely, try first."""
        if self._has_got_in and not self._login.is_crowded():
            return
        for _ in range(_TRIES):
            if not self._is_refused(ssh):
                self._has_got_in = True
                return
            if self._closed.wait(_TICK):
                break
        raise self._exhausted()

    def open_stream(self, command: Sequence[str], environment: Mapping[str, str]) -> Child:
        """While the login is crowded, the session is given up whenever it lies idle."""
        session = _SharedStream(command, environment, self._exhausted())
        with self._lock:
            self._held.append(session)
            if len(self._held) == 1:
                threading.Thread(target=self._make_room, name="make room", daemon=True).start()
        return session

    def _exhausted(self) -> LinkDown:
        return LinkDown(
            f"Waiting for a session on {self._host}: your login has as many as its MaxSessions allows. "
            "If this lasts, run fewer job-controller commands at once, or use one `serve`."
        )

    def _make_room(self) -> None:
        while not self._closed.wait(_TICK):
            patience = _IDLE_SECONDS if self._login.is_crowded() else math.inf
            with self._lock:
                self._held = [session for session in self._held if not session.end_if_idle(patience)]
                if not self._held:
                    return

    def _is_refused(self, ssh: Sequence[str]) -> bool:
        try:
            return _REFUSAL in run_briefly([*ssh, "true"], self._timeout).stderr
        except subprocess.TimeoutExpired:
            return False  # the real session reports a silent link


class _SharedStream(Child):
    """One of a standing login's sessions, which the server may refuse and other processes may need."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], exhausted: LinkDown) -> None:
        super().__init__(command, environment, piped=True)
        self._exhausted = exhausted
        self._idle_since = time.monotonic()
        self._users: set[int] = set()
        self._was_given_up = False

    def send(self, data: bytes, timeout: float) -> None:
        with self._in_use():
            super().send(data, timeout)

    def receive(self, timeout: float) -> bytes:
        with self._in_use():
            if not (data := super().receive(timeout)):
                self._explain_end()
            return data

    def end_if_idle(self, seconds: float) -> bool:
        """True if it is no more. Its owner finds it ended, as after a dropped link, and opens another."""
        if not self._users and time.monotonic() - self._idle_since > seconds:
            self._was_given_up = True
            self.stop()
        return not self.is_running

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        self._users.add(threading.get_ident())
        try:
            yield
        except BrokenPipeError:
            self._explain_end()
            raise
        finally:
            self._idle_since = time.monotonic()
            self._users.discard(threading.get_ident())

    def _explain_end(self) -> None:
        if self._was_given_up or _REFUSAL in self.errors():
            raise self._exhausted
