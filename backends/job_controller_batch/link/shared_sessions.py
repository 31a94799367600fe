"""Gets along with the other processes on a standing login, whose server allows only MaxSessions in all."""

import math
import subprocess
import threading
from collections.abc import Sequence
from typing import Protocol

from job_controller_batch.link.standing_login import StandingLogin
from job_controller_batch.link.transport import LinkDown

REFUSAL = "Session open refused by peer"
_TICK = 0.5
_IDLE_SECONDS = 1.0
_TRIES = 8


class Held(Protocol):
    def end_if_idle(self, seconds: float) -> bool:
        """True if the session is no more."""


class SharedSessions:
    def __init__(self, login: StandingLogin, host: str, timeout: float, closed: threading.Event) -> None:
        self._login, self._host, self._timeout, self._closed = login, host, timeout, closed
        self._held: list[Held] = []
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
        raise self.exhausted()

    def exhausted(self) -> LinkDown:
        return LinkDown(
            f"Waiting for a session on {self._host}: your login has as many as its MaxSessions allows. "
            "If this lasts, run fewer job-controller commands at once, or use one `serve`."
        )

    def hold(self, session: Held) -> None:
        """While the login is crowded, the session is given up whenever it lies idle."""
        with self._lock:
            self._held.append(session)
            if len(self._held) == 1:
                threading.Thread(target=self._make_room, name="make room", daemon=True).start()

    def _make_room(self) -> None:
        while not self._closed.wait(_TICK):
            patience = _IDLE_SECONDS if self._login.is_crowded() else math.inf
            with self._lock:
                self._held = [session for session in self._held if not session.end_if_idle(patience)]
                if not self._held:
                    return

    def _is_refused(self, ssh: Sequence[str]) -> bool:
        try:
            answer = subprocess.run(
                [*ssh, "true"], stdin=subprocess.DEVNULL, capture_output=True, timeout=self._timeout
            )
        except subprocess.TimeoutExpired:
            return False  # the real session reports a silent link
        return REFUSAL.encode() in answer.stderr
