"""Follows each allocation up to its dismissal, and knows which has each packed step or is to take it."""

import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from job_controller.backend import BackendContext, ControllerError, Event, Job, JobProgress, Report, State
from job_controller_agent.login.submissions import mark_dismissed
from job_controller_agent.login.trash import release_jobs
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress, first_try_of, shape_of, token_of
from job_controller_batch.scheduler import JobAddress
from job_controller_batch.steps.allocations.demand import Load, Stage, lingers, stage_of
from job_controller_batch.steps.allocations.roster import Order, Roster
from job_controller_batch.steps.claims import WITHDRAWN, claim_owners
from job_controller_batch.steps.signals import Signals, allocation_key, since_try
from job_controller_batch.steps.tracker import Tracker

_OBSERVED = (State.PENDING, State.RUNNING, State.STOPPING)


@dataclass
class Survey:
    """One shape as it stands now."""

    shape: str
    loads: list[Load]
    waiting: list[Job] = field(default_factory=list)
    stranded: list[Job] = field(default_factory=list)
    """Their allocation has closed without them."""
    has_unstarted: bool = False


class Follower:
    def __init__(self, cluster: Cluster, context: BackendContext, tracker: Tracker) -> None:
        self._cluster = cluster
        self._context = context
        self._tracker = tracker
        self._lock = threading.Lock()
        self.roster = Roster(context.folder / "allocations.json")
        self._last_ended: dict[str, tuple[str, float]] = {}
        """By token: the step that has last ended in it, and when."""

    def _signals_of(self, job: Job) -> Signals | None:
        return since_try(first_try_of(job), self._tracker.signals.known.get(job.id))

    def loads(self, shape: str) -> dict[str, Load]:
        return {
            token: Load(order, [self._stage(order, task) for task in order.task_numbers], [0] * order.tasks)
            for token, order in self.roster.by_token.items()
            if order.shape == shape
        }

    def survey(self, shape: str, jobs: Sequence[Job]) -> Survey:
        """Takes the live steps of the shape."""
        loads, unstarted = self.loads(shape), []
        for job in jobs:
            signals = self._signals_of(job)
            if load := loads.get(token_of(job) or ""):
                load.has_steps = True
            if signals and (owner := loads.get(signals.token)):
                owner.has_steps = True
                owner.running[(signals.task or 0) % owner.order.tasks] += (
                    job.state in _OBSERVED and not signals.outcome
                )
            elif not signals and job.state in _OBSERVED:
                unstarted.append(job)
        survey = Survey(shape, [*loads.values()], has_unstarted=bool(unstarted))
        closed = {token for token, load in loads.items() if self._has_closed_well(load)}
        serving = {token for token, load in loads.items() if load.stage <= Stage.ASKED}
        for job in (each for each in unstarted if each.state is State.PENDING):
            if not (token := token_of(job)) or token in serving:
                survey.waiting.append(job)
            elif token in closed or token not in loads:
                survey.stranded.append(job)
        return survey

    def assign(self, jobs: Sequence[Job], token: str | None, reason: str = "") -> None:
        """For waiting steps. It passes over those that have moved on since the caller looked."""
        with self._lock:
            self._context.record(
                [
                    self._moved(job, token, reason)
                    for job in jobs
                    if self._context.job(job.id) is job and not self._signals_of(job)
                    if token_of(job) != token or (not token and job.reason != reason)
                ]
            )

    def observe(self, jobs: Sequence[Job]) -> list[Report]:
        """The tracker's news, as far as it is about the allocation that really has the step."""
        self._tracker.signals.current()
        with self._lock:
            self._context.record(
                [
                    self._moved(job, signals.token)
                    for job in jobs
                    if (signals := self._signals_of(job)) and signals.token not in ("", token_of(job))
                ]
            )
        tracked, reports = [], []
        for job in (self._context.job(each.id) for each in jobs):
            if token_of(job) or not shape_of(job):
                tracked += [job] if job.state in _OBSERVED else []
            elif job.state is State.STOPPING:
                reports.append(Report(job.id, Event.ENDED))
        reports += self._tracker.observe(tracked)
        ended = (self._context.job(report.job_id) for report in reports if report.event is Event.ENDED)
        held = self._not_ended([job for job in ended if shape_of(job)])
        reports = [report for report in reports if report.job_id not in held]
        # The pool may have had a step submitted again meanwhile.
        return [report for report in reports if self._context.job(report.job_id).state in _OBSERVED]

    def dismiss(self, loads: Sequence[Load]) -> None:
        """Ends them, and leaves nothing of them behind. No step may be offered meanwhile. Safe to repeat."""
        cluster, orders = self._cluster, [load.order for load in loads]
        folders = [cluster.layout.submission(order.token) for order in orders]
        cluster.call(mark_dismissed, folders)
        for load in (load for load in loads if not load.order.is_dismissed):
            self.roster.put(load.order, is_dismissed=True)
            self._book_idle_time(load)
        tasks = [(order, task) for order in orders for task in order.task_numbers]
        if complaint := cluster.client.cancel(
            JobAddress(order.cluster, order.token, cluster.scheduler.task_id(order.batch_id, task))
            for order, task in tasks
            if order.batch_id and not self._leaves_by_itself(order, task)
        ):
            raise ControllerError(f"An allocation that has no work cannot be cancelled yet: {complaint}")
        cluster.call(release_jobs, cluster.layout.folders, [("trash", folder) for folder in folders], 0)
        self._tracker.signals.forget(allocation_key(order.token, task) for order, task in tasks)
        self.roster.drop(*(order.token for order in orders))

    def _leaves_by_itself(self, order: Order, task: int | None) -> bool:
        """One that has started does, once it sees that it is dismissed."""
        entries = self._tracker.queue.snapshot.entries(order.token, task)
        return bool(self._said_by(order, task)) and not any(entry.stays_listed for entry in entries)

    def _book_idle_time(self, load: Load) -> None:
        order = load.order
        job_id, ended = self._last_ended.pop(order.token, (order.first_job, None))
        signals = self._said_by(order, None)
        if signals and signals.outcome:
            seconds = signals.result_bytes / 1000  # in an allocation's own signal, it stands for milliseconds
        else:
            seconds = time.time() - ended if ended and load.stage is Stage.OPEN else 0
        if seconds and lingers(order.shape):
            with suppress(KeyError):  # the job has been removed since
                total = round(seconds + (self._context.job(job_id).progress.idle_after or 0), 3)
                self._context.record([Report(job_id, Event.WAITING, progress=JobProgress(idle_after=total))])

    def _said_by(self, order: Order, task: int | None) -> Signals | None:
        return self._tracker.signals.known.get(allocation_key(order.token, task))

    def _not_ended(self, jobs: Sequence[Job]) -> set[str]:
        """The end of the allocation that a step expected is not its end, if another has claimed it."""
        doubtful = []
        for job in jobs:
            signals = self._signals_of(job)
            if signals and signals.token == token_of(job):
                self._last_ended[signals.token] = (job.id, time.time())
            elif not (signals and signals.outcome == WITHDRAWN):
                doubtful.append(job)
        # The pool finds another allocation for these, however the scheduler sees the end of theirs.
        stranded = [job for job in doubtful if self.survey(shape_of(job) or "", [job]).stranded]
        owners = claim_owners(self._cluster, stranded, withdrawing=False)
        free = {job.id for job in stranded if not owners[job.id]}
        doubtful = [job for job in doubtful if job.id not in free]
        owners = claim_owners(self._cluster, doubtful, withdrawing=True)
        taken = [job for job in doubtful if owners[job.id] not in ("", WITHDRAWN, token_of(job))]
        if taken:
            with self._lock:
                self._context.record([self._moved(job, owners[job.id]) for job in taken])
            self._context.wake()
        # A claim with no owner is being written, or its disk is full.
        unknown = [job for job in doubtful if not owners[job.id] and self._has_open_allocation(job)]
        return free | {job.id for job in (*taken, *unknown)}

    def _has_closed_well(self, load: Load) -> bool:
        """Why one has broken, or has not even started its first step, is for the tracker to learn."""
        with suppress(KeyError):  # the job has been removed since
            first = self._context.job(load.order.first_job)
            if (
                first.state is State.PENDING
                and not self._signals_of(first)
                and load.order.token not in self._last_ended
            ):
                return False
        return load.stage is Stage.CLOSED

    def _stage(self, order: Order, task: int | None) -> Stage:
        snapshot, token = self._tracker.queue.snapshot, order.token
        entry = snapshot.entry(token, task)
        age_then = time.time() - order.asked_at - (time.monotonic() - snapshot.asked_at)
        is_unlisted = token in snapshot.tokens and not entry and token not in snapshot.unreadable
        is_lost = is_unlisted and age_then > self._cluster.settings.sync_timeout
        return stage_of(order, self._said_by(order, task), entry, is_lost=is_lost)

    def _has_open_allocation(self, job: Job) -> bool:
        return any(load.stage is Stage.OPEN for load in self.loads(shape_of(job) or "").values())

    def _moved(self, job: Job, token: str | None, reason: str = "") -> Report:
        order = self.roster.by_token.get(token or "")
        batch_id = (order and order.batch_id) or None
        cluster = order.cluster if order else BatchProgress.of(job).cluster
        progress = BatchProgress(token=token, cluster=cluster, allocation=batch_id, backend_job_id=batch_id)
        return Report(job.id, Event.WAITING, reason, progress=progress)
