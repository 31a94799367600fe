"""Asks the scheduler about all jobs at once, every `poll_interval`. A question that fails is no news."""

import logging
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

from job_controller.backend import ControllerError
from job_controller.toolkit import Backoff, RepeatLog
from job_controller_agent.login.submissions import last_lines
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LinkDown, LoginRefused
from job_controller_batch.scheduler import History, Listing, Outlook, Phase, QueueEntry
from job_controller_batch.steps.status import most_alive

FIRST_QUESTION_AFTER = 2.0
SHORTEST_PAUSE = 0.3

_Blocked = dict[tuple[str, int | None], QueueEntry]

logger = logging.getLogger(__name__)


@dataclass
class Questions:
    """For one cluster."""

    submissions: dict[str, str] = field(default_factory=dict)
    """The scheduler's id, if it is known, by token."""
    missing_jobs: set[str] = field(default_factory=set)
    suspect_nodes: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    """The scheduler's output files of jobs that it has requeued."""


@dataclass
class Snapshot:
    asked_at: float = float("-inf")
    tokens: set[str] = field(default_factory=set)
    """Those that were asked about."""
    _entries: dict[str, dict[int | None, tuple[QueueEntry, ...]]] = field(default_factory=dict)
    """By token and task."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The error, by token."""
    history: History = field(default_factory=dict)
    down_nodes: dict[str, str] = field(default_factory=dict)
    last_lines: dict[str, str] = field(default_factory=dict)
    """Of those output files."""

    def add(self, entry: QueueEntry) -> None:
        tasks = self._entries.setdefault(entry.token, {})
        tasks[entry.task] = (*tasks.get(entry.task, ()), entry)

    def entries(self, token: str, task: int | None) -> Sequence[QueueEntry]:
        """With no task, all of the token's."""
        tasks = self._entries.get(token, {})
        return [*chain(*tasks.values())] if task is None else tasks.get(task, ())

    def entry(self, token: str, task: int | None) -> QueueEntry | None:
        return most_alive(self.entries(token, task))


class QueueWatch:
    def __init__(
        self,
        cluster: Cluster,
        questions: Callable[[], Mapping[str, Questions]],
        on_news: Callable[[], None],
        closing: threading.Event,
    ) -> None:
        """It stops asking while `questions`, by cluster name, is empty."""
        self.snapshot = Snapshot()
        self._cluster = cluster
        self._questions = questions
        self._on_news = on_news
        self._closing = closing
        self._changed = threading.Condition()
        self._is_running = False
        self._interval = cluster.settings.poll_interval
        self._hurried = Backoff(min(SHORTEST_PAUSE, self._interval), self._interval, factor=2)
        self._times_hurried = 0
        self._last_asked = float("-inf")
        self._due = 0.0
        self._checks: dict[str, tuple[int, _Blocked]] = {}
        self._problems = RepeatLog(logger, cluster.settings.machine)

    def keep_asking(self) -> None:
        with self._changed:
            if not self._is_running:
                self._is_running = True
                soonest = time.monotonic() + min(FIRST_QUESTION_AFTER, self._interval)
                self._due = max(soonest, self._last_asked + self._interval)
                threading.Thread(target=self._run, name="queue", daemon=True).start()

    def hurry(self, *, again: bool) -> None:
        """Ask early, since a job's fate hangs on the answer. For the same jobs `again`, ever less early."""
        with self._changed:
            self._times_hurried = self._times_hurried + 1 if again else 1
            self._due = min(self._due, time.monotonic() + self._hurried.pause(self._times_hurried))
            self._changed.notify()

    def ask_now(self) -> None:
        self._last_asked = time.monotonic()
        self._take_snapshot(self._questions())

    def _run(self) -> None:
        while True:
            try:
                if not (questions := self._await_turn()):
                    return
                self._take_snapshot(questions)
            except Exception as error:
                self._problems.failed(f"Unexpected {type(error).__name__}: {error}", trace=error)

    def _await_turn(self) -> Mapping[str, Questions]:
        with self._changed:
            while (pause := self._due - time.monotonic()) > 0 and not self._closing.is_set():
                self._changed.wait(min(pause, 1))
            now = time.monotonic()
            self._due = now + self._interval
            questions = {} if self._closing.is_set() else self._questions()
            self._is_running = bool(questions)
            if questions:
                self._last_asked = now
            return questions

    def _take_snapshot(self, questions: Mapping[str, Questions]) -> None:
        snapshot = Snapshot(self._last_asked)
        try:
            for cluster_name, asked in questions.items():
                self._ask_for_queue(snapshot, cluster_name, asked)
                self._ask_for_the_rest(snapshot, cluster_name, asked)
        except (LinkDown, LoginRefused):
            return  # the listing of signals reports a broken link
        except ControllerError as error:
            self._problems.failed(str(error))
            return
        self.snapshot = snapshot
        self._on_news()
        if snapshot.unreadable:
            self._problems.failed(min(snapshot.unreadable.values()))
        else:
            self._problems.worked()

    def _ask_for_queue(self, snapshot: Snapshot, cluster_name: str, asked: Questions) -> None:
        client = self._cluster.client
        snapshot.tokens.update(asked.submissions)
        listing = client.queue(cluster_name, asked.submissions)
        entries = [entry for entry in listing.entries if entry.token in asked.submissions]
        blocked = self._blocked(cluster_name, entries)
        for entry in entries:
            found = blocked.get((entry.batch_id, entry.task)) if entry.outlook is Outlook.UNCHECKED else None
            snapshot.add(with_settled_outlook(found or entry, listing, is_hopeless=found is not None))
        for token, line in listing.unread_lines(asked.submissions).items():
            snapshot.unreadable[token] = client.cannot_read(line)

    def _blocked(self, cluster_name: str, entries: Sequence[QueueEntry]) -> _Blocked:
        """The scheduler's last answer, which is renewed as often as it allows."""
        scheduler = self._cluster.scheduler
        looks, blocked = self._checks.get(cluster_name, (scheduler.looks_between_checks, {}))
        unchecked = [entry for entry in entries if entry.outlook is Outlook.UNCHECKED]
        if unchecked and looks >= scheduler.looks_between_checks:
            answer = self._cluster.client.ask(scheduler.never_starting(cluster_name, unchecked))
            looks, blocked = 0, {(entry.batch_id, entry.task): entry for entry in answer}
        self._checks[cluster_name] = (looks + 1, blocked)
        return blocked

    def _ask_for_the_rest(self, snapshot: Snapshot, cluster_name: str, asked: Questions) -> None:
        client, scheduler = self._cluster.client, self._cluster.scheduler
        if outputs := sorted(asked.outputs):
            snapshot.last_lines |= self._cluster.call(last_lines, outputs)
        if asked.missing_jobs:
            # Many sites keep no accounts, so a failure here means nothing.
            snapshot.history |= client.ask(scheduler.history(cluster_name, sorted(asked.missing_jobs)))
        if asked.suspect_nodes:
            snapshot.down_nodes |= client.ask(scheduler.down_nodes(cluster_name, sorted(asked.suspect_nodes)))


def with_settled_outlook(entry: QueueEntry, listing: Listing, *, is_hopeless: bool) -> QueueEntry:
    """Leaves only PASSING, DOUBTFUL and LASTING."""
    if entry.outlook is Outlook.UNCHECKED:
        return replace(entry, outlook=Outlook.LASTING if is_hopeless else Outlook.PASSING)
    if entry.outlook is Outlook.AFTER_OWN_JOBS:
        is_idle = set(listing.phases) <= {Phase.WAITING, Phase.ENDED}
        return replace(entry, outlook=Outlook.DOUBTFUL if is_idle else Outlook.PASSING)
    return entry
