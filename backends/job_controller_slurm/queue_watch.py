"""Asks Slurm about all jobs at once, every `poll_interval`. A question that fails is no news."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import RepeatLog
from job_controller_slurm import slurm, slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.remote.transport import LinkDown
from job_controller_slurm.slurm_syntax import QueueRow

FIRST_QUESTION_AFTER = 2.0
SHORTEST_PAUSE = 0.3

logger = logging.getLogger(__name__)


@dataclass
class Questions:
    """For one cluster, besides its queue."""

    forgotten_jobs: set[str] = field(default_factory=set)
    suspect_nodes: set[str] = field(default_factory=set)
    outputs: set[str] = field(default_factory=set)
    """Slurm's output files of jobs that it has requeued."""


@dataclass
class Snapshot:
    asked_at: float = float("-inf")
    rows: dict[tuple[str, int | None], list[QueueRow]] = field(default_factory=lambda: defaultdict(list))
    """By token and task; the task None has all of a token's rows. Several, if the site ran sbatch twice."""
    accounts: dict[str, tuple[str, int, str]] = field(default_factory=dict)
    down_nodes: dict[str, str] = field(default_factory=dict)
    last_words: dict[str, str] = field(default_factory=dict)
    """The last line of each of those output files."""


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
        self._interval = self._pause = cluster.settings.poll_interval
        self._last_asked = float("-inf")
        self._due = 0.0
        self._problems = RepeatLog(logger, cluster.settings.host)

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
            self._pause = min(self._pause * 2 if again else SHORTEST_PAUSE, self._interval)
            self._due = min(self._due, time.monotonic() + self._pause)
            self._changed.notify()

    def ask_now(self) -> None:
        self._last_asked = time.monotonic()
        self._take_snapshot(self._questions())

    def _run(self) -> None:
        while questions := self._await_turn():
            self._take_snapshot(questions)

    def _take_snapshot(self, questions: Mapping[str, Questions]) -> None:
        try:
            self.snapshot = self._ask(questions)
        except ControllerError as error:
            # The listing of signals reports a broken link.
            if isinstance(error, TransientError) and not isinstance(error, LinkDown):
                self._problems.failed(str(error))
        else:
            self._problems.worked()
            self._on_news()

    def _await_turn(self) -> Mapping[str, Questions]:
        with self._changed:
            while (pause := self._due - time.monotonic()) > 0 and not self._closing.is_set():
                self._changed.wait(min(pause, 1))
            questions = {} if self._closing.is_set() else self._questions()
            self._is_running = bool(questions)
            if questions:
                self._last_asked = time.monotonic()
                self._due = self._last_asked + self._interval
            return questions

    def _ask(self, questions: Mapping[str, Questions]) -> Snapshot:
        snapshot = Snapshot(self._last_asked)
        for name, extra in questions.items():
            for row in slurm.queue(self._cluster, name):
                for task in {row.task, None}:
                    snapshot.rows[row.token, task].append(row)
            if outputs := sorted(extra.outputs):
                lines = self._cluster.shell.call("read Slurm's output", "last_lines", *outputs)
                snapshot.last_words |= zip(outputs, lines.decode(errors="replace").split("\0"), strict=False)
            if extra.forgotten_jobs:
                # Many sites keep no accounts, so a failure here means nothing.
                answer = slurm.run(self._cluster, slurm_syntax.sacct(name, sorted(extra.forgotten_jobs)))
                snapshot.accounts |= slurm_syntax.parse_sacct(answer.output)
            if extra.suspect_nodes:
                answer = slurm.run(self._cluster, slurm_syntax.sinfo(name, sorted(extra.suspect_nodes)))
                snapshot.down_nodes |= slurm_syntax.parse_down_nodes(answer.output)
        return snapshot
