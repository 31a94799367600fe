"""Learns of starts and ends from the agents, through one long-lived listing on the login node."""

import logging
import re
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from typing import NamedTuple

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import Backoff, RepeatLog
from job_controller_agent.login.jobs import watch_signals
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.sessions import Session

IDLE_FOR = 60.0
_HEARTBEAT = 8.0
_AFTER_FAILURE = Backoff(0.05, 1)
_NAME = re.compile(
    r"([\w-]+)\.([0-9]{1,9})\.(started|stale|done|interrupted|requeued|withdrawn)(?:-([0-9]{1,9}))?(?:\.([\w.-]+))?"
    r"(?:@([0-9a-f]{12}))?",
    re.ASCII,
)
_TOKEN = re.compile("[0-9a-f]{12}")

logger = logging.getLogger(__name__)


class Signals(NamedTuple):
    """All that one job's latest try has said."""

    try_number: int
    node: str = ""
    outcome: str = ""
    """"done"; "interrupted" if only the scheduler knows why it ended; "requeued" if it is to continue;
    "withdrawn" if a cancel came first."""
    result_bytes: int = 0
    is_stale: bool = False
    """It waits for inputs."""
    task: int | None = None
    """Of the array that it runs in."""
    token: str = ""
    """Of the allocation that has started it, if it is packed."""


def allocation_key(token: str, task: int | None) -> str:
    """An allocation signals under its token, with its number in the array in the place of a try's."""
    return f"{token}.{task or 0}"


def since_try(first_try: int, signals: Signals | None) -> Signals | None:
    """What an earlier attempt has said does not count."""
    return signals if signals and signals.try_number >= first_try else None


def take_in(known: dict[str, Signals], name: str) -> None:
    match = _NAME.fullmatch(name)
    if match is None:
        return
    job_id, number, kind, value = match[1], int(match[2]), match[3], match[5] or ""
    if _TOKEN.fullmatch(job_id):
        job_id = allocation_key(job_id, number)
    signals = known.get(job_id)
    if signals is None or signals.try_number < number:
        signals = Signals(number)
    if signals.try_number > number:
        return
    if kind == "started":
        task = int(match[4]) if match[4] else None
        known[job_id] = signals._replace(node=value, task=task, token=match[6] or "")
    elif kind == "stale":
        known[job_id] = signals._replace(is_stale=True)
    else:
        known[job_id] = signals._replace(outcome=kind, result_bytes=int(value[:18]) if value.isdigit() else 0)


class SignalWatch:
    """Listens while it is asked, and for a while after."""

    def __init__(self, cluster: Cluster, on_news: Callable[[], None], closing: threading.Event) -> None:
        self._cluster = cluster
        self._on_news = on_news
        self._closing = closing
        self.known: dict[str, Signals] = {}
        """What has been heard so far. That of allocations is under `allocation_key`."""
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._session: Session | None = None
        self._failure: Exception | None = None
        self._surprises = RepeatLog(logger, "the listing of signals")
        self._last_asked = 0.0

    def current(self) -> dict[str, Signals]:
        """By job. Raises while the cluster is out of reach."""
        self._keep_listening()
        if failure := self._failure:
            raise TransientError(str(failure))
        return self.known

    def expect_news(self) -> None:
        """Have the listing go back to its fastest pace."""
        self._keep_listening()
        if session := self._session:
            with suppress(ControllerError):
                session.nudge()

    def forget(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            self.known.pop(job_id, None)

    def _keep_listening(self) -> None:
        with self._lock:
            self._last_asked = time.monotonic()
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="signals", daemon=True)
                self._thread.start()

    def _is_wanted(self) -> bool:
        return not self._closing.is_set() and time.monotonic() < self._last_asked + IDLE_FOR

    def _run(self) -> None:
        failures = 0
        while True:
            with self._lock:
                if not self._is_wanted():
                    self._thread = self._failure = None
                    return
            try:
                self._listen()
            except Exception as error:
                if not isinstance(error, ControllerError):
                    self._surprises.failed(f"Unexpected {type(error).__name__}: {error}", trace=error)
                failures = 1 if self._session else failures + 1
                # A link that is back at the first try is not worth a word.
                self._failure = error if failures > 1 else None
                self._session = None
                self._closing.wait(_AFTER_FAILURE.pause(failures))

    def _listen(self) -> None:
        layout = self._cluster.layout
        with closing(self._cluster.sessions.open_session()) as session:
            session.request(watch_signals, layout.signals)
            is_first = True
            while self._is_wanted():
                names = session.answer(watch_signals, self._cluster.settings.link_timeout + _HEARTBEAT)
                self._session, self._failure = session, None
                for name in names:
                    take_in(self.known, name)
                if names or is_first:
                    self._on_news()
                is_first = False
            self._session = None
