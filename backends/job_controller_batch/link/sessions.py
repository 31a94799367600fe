"""Calls the agent's functions on the login node, in sessions that stay open.

job_controller_agent/login/serve.py is the other end.
"""

import os
import re
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, cast

from job_controller.backend import ControllerError, TransientError
from job_controller_agent.login import calls
from job_controller_batch.link import login_scripts
from job_controller_batch.link.link import Link
from job_controller_batch.link.login_scripts import Profile, SessionNeeds, Unanswered
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.link.transport import GREETING, LinkDown, Stream

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

MOST_SESSIONS = 8
IDLE_SESSIONS = 4
ANSWER_LIMIT = 1 << 30
SLOWEST_DISK = 5_000_000  # bytes a second
_STARTING = ("run the login scripts", "start bash", "run `setup`", "start Python")
_LASTING = re.compile(
    "No space left|Disk quota exceeded|File too large|Permission denied|Read-only file system|Not a directory"
    "|File name too long|Invalid argument|Operation not permitted|not supported"
)


class RemoteFailure(ControllerError):
    """The cluster refused, and will again."""


class NoPython(ControllerError):
    """The login node has none that can run the agent."""


def remote_error(host: str, doing: str, errors: str) -> ControllerError:
    """Decides whether an error of the cluster's file system is worth another try."""
    lines = [line for line in errors.splitlines() if line.strip()]
    for line in lines:
        if _LASTING.search(line):
            return RemoteFailure(
                f"Cannot {doing} on {host}: {line}. Check remote_root's room, quota and permissions."
            )
    return TransientError(f"Cannot {doing} on {host} just now: {' '.join(lines[-3:]) or 'no reason given'}")


class Session:
    def __init__(self, stream: Stream, settings: LinkSettings, private: str) -> None:
        self.private = private
        self._stream = stream
        self._settings = settings
        self._marker = uuid.uuid4().hex.encode()
        self._probe = uuid.uuid4().hex.encode()
        self._buffer = bytearray()

    def greet(self) -> bytes:
        """Waits until the login scripts have returned, and gives what they printed.

        Until then nothing is sent but one harmless line, since there is no telling who would read it.
        """
        host, greeting = self._settings.machine, GREETING.encode() + b"\n"
        deadline = time.monotonic() + self._settings.command_timeout
        # The quotes tell a shell, which drops them, from a program that only repeats its input.
        self._send(b"echo '%s'\n" % self._probe)
        while greeting not in self._buffer:
            if self._probe + b"\n" in self._buffer:
                raise login_scripts.never_returns(host, "it starts another shell, as with `exec zsh`")
            self._receive(deadline, "run the login scripts")
        return self._read_through(greeting, deadline, "run the login scripts")

    def start(self, needs: SessionNeeds, profile: Profile | None) -> Profile:
        """Runs `setup`, after what an earlier session has read of the login shell, if one has."""
        settings = self._settings
        self._send(login_scripts.first_bash(settings, needs, profile, self._marker.decode()))
        deadline = time.monotonic() + settings.command_timeout + login_scripts.profile_seconds(settings)
        if self._probe not in self._read_through(self._marker + b"\n", deadline, "start bash"):
            raise login_scripts.never_returns(settings.machine, "it waits for input")
        _, text, problem = self._answer_of_bash(deadline, "start a login shell")
        profile = profile or Profile(os.fsdecode(text), problem.strip(), time.monotonic())
        status, output, lacking = self._answer_of_bash(deadline, "run `setup`")
        if status:
            words = output.decode(errors="replace").strip()[-1000:]
            raise ControllerError(
                f"`setup` failed on {settings.machine} with exit code {status}: {words}. "
                f"{profile.problem or 'Mend it in the config.'}"
            )
        login_scripts.check_needs(settings, needs, profile, lacking.split())
        status, cure, _ = self._answer_of_bash(deadline, "start Python")
        if status:
            raise NoPython(cure.decode(errors="replace").strip())
        if self._message(deadline, "start Python")[0] == "send":
            self._send(needs.agent.content)
            self._message(time.monotonic() + settings.command_timeout, "start Python")
        return profile

    def request(
        self, function: Callable[Arguments, object], *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> None:
        self._send(calls.encode([self.private, calls.name_of(function), arguments, keywords]))

    def answer(self, function: Callable[..., Any], seconds: float) -> Any:
        """The next one, if the function goes on answering."""
        host, (doing, _) = self._settings.machine, calls.OPERATIONS[function]
        kind, value = self._message(time.monotonic() + seconds, doing)
        if kind == "value":
            return value
        text = calls.as_text(os.fsencode(value))
        if kind == "refusal":
            raise RemoteFailure(f"Cannot {doing} on {host}: {text}")
        raise remote_error(host, doing, text)

    def nudge(self) -> None:
        """Send an empty line to a function that goes on running."""
        self._send(b"\n")

    def is_open(self) -> bool:
        try:
            self._stream.receive(0)
        except TimeoutError:
            return True
        except (OSError, LinkDown):
            pass
        return False

    def close(self) -> None:
        self._stream.close()

    def _answer_of_bash(self, deadline: float, doing: str) -> tuple[int, bytes, str]:
        """The exit status, the output, and a remark."""
        output = self._read_through(self._marker + b" ", deadline, doing)
        status, _, remark = self._read_through(b"\0", deadline, doing).partition(b" ")
        return int(status), output, remark.decode(errors="replace")

    def _message(self, deadline: float, doing: str) -> tuple[str, Any]:
        line = self._read_through(b"\n", deadline, doing)
        try:
            kind, value = calls.decode(line)
        except (ValueError, TypeError):
            host = self._settings.machine
            raise LinkDown(f"Cannot {doing} on {host}: its answer cannot be read: {line[:200]!r}") from None
        return kind, value

    def _send(self, data: bytes) -> None:
        try:
            self._stream.send(data, self._settings.link_timeout)
        except OSError as error:
            raise self._broken() from error

    def _read_through(self, end: bytes, deadline: float, doing: str) -> bytes:
        searched = 0
        while (found := self._buffer.find(end, searched)) < 0:
            searched = max(0, len(self._buffer) - len(end))
            self._receive(deadline, doing)
        before = bytes(memoryview(self._buffer)[:found])
        del self._buffer[: found + len(end)]
        return before

    def _receive(self, deadline: float, doing: str) -> None:
        try:
            received = self._stream.receive(max(0.001, deadline - time.monotonic()))
        except TimeoutError:
            raise Unanswered(f"{self._settings.machine} took too long to {doing}.") from None
        except OSError as error:
            raise self._broken() from error
        if not received or len(self._buffer) > ANSWER_LIMIT:
            raise self._broken(doing)
        self._buffer += received

    def _broken(self, doing: str = "") -> LinkDown:
        last_words = ""
        if doing in _STARTING:
            last_words = (self._stream.errors() or self._buffer.decode(errors="replace")).strip()[-300:]
        return Unanswered(
            f"The link to {self._settings.machine} broke."
            + (f" Its last words: {last_words}" if last_words else "")
        )


class Sessions:
    def __init__(self, link: Link, settings: LinkSettings, needs: SessionNeeds) -> None:
        self._link = link
        self._settings = settings
        self.needs = needs
        self._profile: Profile | None = None
        self._silences = login_scripts.Silences(settings.machine)
        self._places = threading.BoundedSemaphore(MOST_SESSIONS)
        self._opening = threading.Lock()
        self._idle: list[Session] = []
        self._closed = False

    def call(
        self, function: Callable[Arguments, Result], *arguments: Arguments.args, **keywords: Arguments.kwargs
    ) -> Result:
        """Runs a function of job_controller_agent.login on the login node."""
        return self.call_slowly(0, function, *arguments, **keywords)

    def call_slowly(
        self,
        more_seconds: float,
        function: Callable[Arguments, Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        seconds = max(calls.OPERATIONS[function][1], 2 * self._settings.command_timeout)
        with self._places:
            while (session := self._take_idle()) and not session.is_open():
                session.close()
            session, is_usable = session or self.open_session(), True
            try:
                session.private = self.needs.private
                session.request(function, *arguments, **keywords)
                return cast(Result, session.answer(function, seconds + more_seconds))
            except BaseException as error:
                # An error that the agent has sent leaves the session in order.
                is_usable = isinstance(error, ControllerError) and not isinstance(error, LinkDown)
                raise
            finally:
                if is_usable and not self._closed and len(self._idle) < IDLE_SESSIONS:
                    self._idle.append(session)
                else:
                    session.close()

    @property
    def profile_problem(self) -> str:
        """Why a login shell was of no use, if one was tried."""
        return self._profile.problem if self._profile else ""

    def open_session(self) -> Session:
        """One that the caller keeps to itself, and closes."""
        with self._opening:
            if self._closed:
                raise LinkDown("The controller is closing.")
            session = Session(self._link.open_stream(), self._settings, self.needs.private)
        try:
            with self._silences.counted():
                self._link.is_quiet = not session.greet()
            known = self._profile if self._profile and self._profile.is_fresh else None
            self._profile = session.start(self.needs, known)
        except BaseException:
            self._profile = None
            session.close()
            raise
        return session

    def close(self) -> None:
        self._closed = True
        self._link.close()
        while session := self._take_idle():
            session.close()

    def _take_idle(self) -> Session | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None
