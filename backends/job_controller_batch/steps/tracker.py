"""Gathers the facts about each job, has status.py judge them, and acts on the verdict."""

import re
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report, State
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress, token_of
from job_controller_batch.scheduler import Cause, JobAddress, Outlook, Phase, QueueEntry
from job_controller_batch.steps.queue_watch import Questions, QueueWatch, Snapshot
from job_controller_batch.steps.signals import Signals, SignalWatch, since_try
from job_controller_batch.steps.status import Facts, StatusDecision, decide_status

_STATE_AFTER = {Event.QUEUED: State.PENDING, Event.STARTED: State.RUNNING}
# An estimated start drifts with every look. Less than this many seconds is not worth a write to the journal.
_ESTIMATE_SLACK = 60
_JUDGED_AT_ONCE = 5000


class _Place(NamedTuple):
    """What is needed here of a job's progress. All of it would nearly double a waiting job's memory."""

    cluster: str
    allocation: str | None
    backend_job_id: str | None
    task: int | None
    packed: bool
    first_try: int
    estimated_start: float | None


@dataclass(slots=True)
class _Watch:
    """What we remember of one submission of one job."""

    job: Job
    progress: _Place
    token: str
    since: float = field(default_factory=time.monotonic)
    """A queue from before this moment need not hold the job."""
    missing_since: float | None = None
    doubted_since: float | None = None
    last_state: str = ""
    judged: tuple[object, ...] = ()
    calm_entry: QueueEntry | None = None
    """It waits, and while the queue shows it like this, time changes nothing."""
    is_urgent: bool = False
    suspect_node: str = ""
    repaired_try: int = -1

    def address(self, task_id: str) -> JobAddress:
        return JobAddress(self.progress.cluster, self.token, task_id, BatchProgress.of(self.job).batch_name)


class _Judged(NamedTuple):
    watch: _Watch
    facts: Facts
    decision: StatusDecision
    known: tuple[object, ...]
    """Equal as long as nothing new is known."""


class Tracker:
    def __init__(self, cluster: Cluster, context: BackendContext, repair: Callable[[str], None]) -> None:
        """`repair` brings a workspace's mirror up to date, in the background."""
        self._cluster = cluster
        self._scheduler = cluster.scheduler
        self._context = context
        self._repair = repair
        self.signals = SignalWatch(cluster, context.wake, context.closing)
        self.queue = QueueWatch(cluster, self._questions, self._on_snapshot, context.closing)
        self._watches: dict[str, _Watch] = {}
        self._awaiting_last_word: dict[str, _Watch] = {}
        self._cancels: dict[str, bool] = {}
        self._lock = threading.Lock()
        self._hurried_after: Snapshot | None = None
        self._began: float | None = time.time()
        self.also_watched: Callable[[], Mapping[str, tuple[str, str]]] = dict
        """Submissions that matter whether or not they have a job: the cluster's name and the id, by token."""

    def observe(self, jobs: Sequence[Job]) -> list[Report]:
        watches = {job.id: self._watch_of(job) for job in jobs}
        # Only a cancel brings a job here that has no token.
        if never_submitted := [job_id for job_id, watch in watches.items() if not watch.token]:
            self._context.wake()
            return [Report(job_id, Event.ENDED) for job_id in never_submitted]
        with self._lock:
            self._watches = watches
            self._cancels = {
                job_id: is_gone
                for job_id, is_gone in self._cancels.items()
                if self._context.job(job_id).state is State.STOPPING
            }
        began, self._began = self._began, None
        if began and any(job.times[State.SUBMITTING] < began for job in jobs):
            # What the scheduler has said while no controller was there may change a verdict.
            self.queue.ask_now()
        self.queue.keep_asking()
        # The queue may have news of very many jobs at once, and their facts take room.
        news = self._judge_news()
        batches = iter(lambda: list(islice(news, _JUDGED_AT_ONCE)), [])
        return [report for batch in batches for report in self._act_on(batch)]

    def take_in_cancels(self, is_gone: Mapping[str, bool]) -> None:
        """By job: whether the cancel took it before its step could start. Else the queue is asked soon."""
        with self._lock:
            self._cancels.update(is_gone)
        self._context.wake()

    def ask_about_uncollected(self, jobs: Sequence[Job]) -> None:
        """The scheduler may have carried back a job's signals, and not its results. Only it knows why."""
        waiting = [
            watch
            for job in jobs
            if (watch := self._awaiting_last_word.get(job.id)) and self._is_collecting(watch)
        ]
        is_again = all(watch.is_urgent for watch in waiting)
        if waiting and not (is_again and self.queue.snapshot is self._hurried_after):
            self.queue.hurry(again=is_again)
            self._hurried_after = self.queue.snapshot
        for watch in waiting:
            watch.is_urgent = True

    def forget(self, job_ids: Collection[str]) -> None:
        self.signals.forget(job_ids)
        with self._lock:
            self._watches = {key: watch for key, watch in self._watches.items() if key not in job_ids}
            self._cancels = {key: is_gone for key, is_gone in self._cancels.items() if key not in job_ids}

    def _watch_of(self, job: Job) -> _Watch:
        watch = self._watches.get(job.id)
        if watch and watch.job is job:
            return watch
        progress = BatchProgress.of(job)
        place = _Place(*(getattr(progress, name) for name in _Place._fields))
        if not watch or watch.token != progress.token:
            return _Watch(job, place, progress.token or "")
        watch.job, watch.progress = job, place
        return watch

    def _judge_news(self) -> Iterator[_Judged]:
        """Only the jobs of which something new is known."""
        all_signals, snapshot = self.signals.current(), self.queue.snapshot
        is_newly_urgent = False
        for job_id, watch in self._watches.items():
            signals = since_try(watch.progress.first_try, all_signals.get(job_id))
            known = (watch.job.state, watch.job.reason, signals, self._cancels.get(job_id), snapshot.asked_at)
            if known == watch.judged:
                continue
            last_entry, watch.calm_entry = watch.calm_entry, None
            entry = snapshot.entry(watch.token, watch.progress.task) if last_entry else None
            if entry and entry == last_entry and known[:-1] == watch.judged[:-1]:
                watch.judged, watch.calm_entry = known, entry
                continue
            facts = self._facts(watch, signals, snapshot)
            verdict = decide_status(facts, self._cluster.settings)
            is_urgent = facts.awaits_scheduler or verdict.suspects_node
            is_newly_urgent |= is_urgent and not watch.is_urgent
            watch.is_urgent = is_urgent
            watch.suspect_node = signals.node if signals and verdict.suspects_node else ""
            yield _Judged(watch, facts, verdict, known)
        is_still_urgent = snapshot is not self._hurried_after and any(
            watch.is_urgent for watch in self._watches.values()
        )
        if is_newly_urgent or is_still_urgent:
            self.queue.hurry(again=not is_newly_urgent)
            self._hurried_after = snapshot

    def _facts(self, watch: _Watch, signals: Signals | None, snapshot: Snapshot) -> Facts:
        job, progress, now = watch.job, watch.progress, snapshot.asked_at
        entry, unreadable = None, ""
        if now > watch.since:
            entry = snapshot.entry(watch.token, _task(progress, signals))
            unreadable = "" if entry else snapshot.unreadable.get(watch.token, "")
            is_doubted = entry is not None and entry.outlook is Outlook.DOUBTFUL
            watch.missing_since = None if entry or unreadable else watch.missing_since or now
            watch.doubted_since = (watch.doubted_since or now) if is_doubted else None
            watch.last_state = entry.state if entry else watch.last_state
        return Facts(
            state=job.state,
            is_packed=progress.packed,
            first_try=progress.first_try,
            signals=signals,
            is_withdrawn=self._cancels.get(job.id) is True,
            has_unsure_cancel=self._cancels.get(job.id) is False,
            entry=entry,
            doubted_for=now - watch.doubted_since if watch.doubted_since else 0,
            node_failure=self._node_failure(watch, signals.node, snapshot) if signals and entry else "",
            unreadable=unreadable,
            missing_for=now - watch.missing_since if watch.missing_since else None,
            history=snapshot.history.get((watch.token, progress.backend_job_id or "")),
            last_state=watch.last_state,
        )

    def _node_failure(self, watch: _Watch, node: str, snapshot: Snapshot) -> str:
        last_line = snapshot.last_lines.get(self._output_file(watch), "") if snapshot.last_lines else ""
        if node in snapshot.down_nodes or re.search(self._scheduler.node_failure_words, last_line):
            return f"{node} went down. {snapshot.down_nodes.get(node, '')}".rstrip(". ")
        return ""

    def _act_on(self, judged: Sequence[_Judged]) -> list[Report]:
        doomed = [item for item in judged if item.decision.must_cancel and self._task_id(item)]
        complaint = self._cluster.client.cancel(item.watch.address(self._task_id(item)) for item in doomed)
        reports = []
        for item in judged:
            self._repair_if_stale(item.watch, item.facts.signals)
            if report := self._report(item, complaint):
                reports.append(report)
            else:
                # One with a report is judged again, since the journal may fail to take that.
                item.watch.judged, entry = item.known, item.facts.entry
                if item.facts.state is State.PENDING and not item.facts.signals:
                    item.watch.calm_entry = entry if entry and entry.outlook is Outlook.PASSING else None
        return reports

    def _repair_if_stale(self, watch: _Watch, signals: Signals | None) -> None:
        if signals and signals.is_stale and not signals.outcome and watch.repaired_try < signals.try_number:
            watch.repaired_try = signals.try_number
            self._repair(watch.job.spec.workspace)

    def _task_id(self, judged: _Judged) -> str:
        progress, entry = judged.watch.progress, judged.facts.entry
        if entry:
            return self._scheduler.task_id(entry.batch_id, entry.task)
        if progress.allocation:
            return self._scheduler.task_id(progress.allocation, _task(progress, judged.facts.signals))
        return progress.backend_job_id or ""

    def _report(self, judged: _Judged, cancel_complaint: str) -> Report | None:
        watch, facts, verdict, _ = judged
        job, event, reason = watch.job, verdict.event, verdict.reason
        if event is Event.ENDED and verdict.must_cancel and facts.entry and cancel_complaint:
            # A job that we fail must not go on to run.
            event, reason = Event.WAITING, f"The job has to be cancelled, and that fails: {cancel_complaint}"
        if event is None:
            return None
        if event is Event.ENDED:
            if facts.outcome == "done" and not verdict.last_word and not facts.is_packed:
                self._awaiting_last_word[job.id] = watch
            return self._ended(watch, facts, verdict.last_word)

        task_id = self._task_id(judged) if facts.entry else watch.progress.backend_job_id
        state = _STATE_AFTER.get(event, job.state)
        known_start = watch.progress.estimated_start
        start = facts.entry.estimated_start if facts.entry else known_start
        is_same_start = abs((start or 0) - (known_start or 0)) < _ESTIMATE_SLACK
        notes = []
        if facts.entry and facts.entry.restarts:
            how = "continues" if job.spec.options.get("continue_from") else "starts afresh"
            notes = [f"{self._scheduler.name} requeued the job; try {facts.entry.restarts + 1} {how}."]
        is_same = (job.state, job.reason, watch.progress.backend_job_id) == (state, reason, task_id)
        if is_same and is_same_start and set(notes) <= set(job.notes):
            return None
        # One takes 2 kB, and the reason of all waiting jobs may change at once.
        progress = None if task_id == watch.progress.backend_job_id else BatchProgress(backend_job_id=task_id)
        if not is_same_start:
            progress = BatchProgress(backend_job_id=task_id, estimated_start=start)
        return Report(job.id, event, reason, notes=notes, progress=progress)

    def _ended(self, watch: _Watch, facts: Facts, last_word: QueueEntry | None) -> Report:
        signals = None if facts.is_withdrawn or facts.outcome == "withdrawn" else facts.signals
        has_receipt = signals is not None and signals.outcome in ("done", "interrupted", "requeued")
        if last_word and last_word.stays_listed and self._cluster.settings.is_carried:
            has_receipt = False  # it may have been held while its results were on their way
        latest_try = facts.first_try + (last_word.restarts if last_word else 0)
        is_last = signals and has_receipt and signals.try_number >= latest_try
        source = signals or last_word
        progress = self._scheduler.progress(
            has_started=signals is not None,
            task=source.task if source and facts.is_packed else None,
            result_bytes=signals.result_bytes if signals and has_receipt else None,
            last_try=signals.try_number if signals and is_last else None,
            end_state=last_word.state if last_word else None,
            end_reason=last_word.reason if last_word else None,
            end_status=last_word.wait_status if last_word else None,
            time_limit=last_word.time_limit if last_word else None,
        )
        return Report(watch.job.id, Event.ENDED, progress=progress.without_unknowns())

    def _questions(self) -> dict[str, Questions]:
        questions: dict[str, Questions] = defaultdict(Questions)
        with self._lock:
            watches = list(self._watches.values())
        live = [
            watch
            for watch in watches
            if self._context.job(watch.job.id).state in (State.PENDING, State.RUNNING, State.STOPPING)
        ]
        for token, (cluster_name, batch_id) in self.also_watched().items():
            questions[cluster_name].submissions[token] = batch_id
        for watch in (*live, *self._awaiting_last_word.copy().values()):
            questions[watch.progress.cluster].submissions[watch.token] = watch.progress.allocation or ""
        for watch in live:
            asked = questions[watch.progress.cluster]
            if watch.missing_since and watch.progress.backend_job_id:
                asked.missing_jobs.add(watch.progress.backend_job_id)
            if watch.suspect_node:
                asked.suspect_nodes.add(watch.suspect_node)
                asked.outputs.add(self._output_file(watch))
        return questions

    def _output_file(self, watch: _Watch) -> str:
        return self._cluster.output_file(watch.token, watch.progress.task)

    def _on_snapshot(self) -> None:
        """The scheduler's last word on a job can come after its results were published."""
        snapshot, reports, needless = self.queue.snapshot, [], []
        for job_id, watch in self._awaiting_last_word.copy().items():
            entries = snapshot.entries(watch.token, watch.progress.task)
            if snapshot.asked_at > watch.since and all(entry.phase is Phase.ENDED for entry in entries):
                del self._awaiting_last_word[job_id]
                reports += self._late_memory_kills(watch, entries) + self._late_holds(watch, entries)
            needless += [
                watch.address(self._scheduler.task_id(entry.batch_id, entry.task))
                for entry in entries
                if entry.stays_listed or (entry.restarts and entry.phase is Phase.WAITING)
            ]
        with suppress(ControllerError):  # the next snapshot shows them again
            self._cluster.client.cancel(needless, only_waiting=True)
        if reports:
            self._context.record(reports)
        self._context.wake()

    def _is_collecting(self, watch: _Watch) -> bool:
        job = self._context.job(watch.job.id)
        return job.state is State.COLLECTING and token_of(job) == watch.token

    def _late_holds(self, watch: _Watch, entries: Sequence[QueueEntry]) -> list[Report]:
        """What has not been carried back by then will never come."""
        held = next((entry for entry in entries if entry.stays_listed), None)
        if not (held and self._cluster.settings.is_carried and self._is_collecting(watch)):
            return []
        progress = self._scheduler.progress(
            end_state=held.state, end_reason=held.reason, last_try=None, result_bytes=0
        )
        return [Report(watch.job.id, Event.WAITING, progress=progress)]

    def _late_memory_kills(self, watch: _Watch, entries: Sequence[QueueEntry]) -> list[Report]:
        states = [entry.state for entry in entries if self._scheduler.cause(entry.state) is Cause.MEMORY]
        if not states or BatchProgress.of(self._context.job(watch.job.id)).token != watch.token:
            return []
        note = (
            f"{self._scheduler.name} says {states[0]}: it killed a process of this step. Check the results."
        )
        progress = self._scheduler.progress(end_state=states[0])
        return [Report(watch.job.id, Event.WAITING, notes=[note], progress=progress)]


def _task(progress: _Place, signals: Signals | None) -> int | None:
    return signals.task if signals and progress.packed else progress.task
