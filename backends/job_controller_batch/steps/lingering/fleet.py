"""Knows how the allocations stand, and dismisses those that have no work."""

import logging
import threading
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from job_controller.backend import BackendContext, ControllerError, Event, Job, JobProgress, Report, State
from job_controller.toolkit import Backoff, RepeatLog
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.allocations import mark_dismissed
from job_controller_batch.login_node.jobs import release_jobs
from job_controller_batch.progress import BatchProgress
from job_controller_batch.steps.lingering import demand
from job_controller_batch.steps.lingering.demand import Load, Stage
from job_controller_batch.steps.lingering.roster import Allocation, Roster
from job_controller_batch.steps.signals import Signals
from job_controller_batch.steps.status import most_alive
from job_controller_batch.steps.tracker import Tracker

TIDY_PAUSE = Backoff(1, 30)
LEAVING_SECONDS = 5
_UNDER_WAY = (State.SUBMITTING, State.PENDING, State.RUNNING, State.STOPPING)

logger = logging.getLogger(__name__)


@dataclass
class Shape:
    """The allocations that can run the same steps, and those of the steps that have not started."""

    loads: dict[str, Load] = field(default_factory=dict)
    waiting: list[Job] = field(default_factory=list)


class Fleet:
    """A process that only looks at jobs never calls `begin`, so it dismisses nothing."""

    def __init__(self, cluster: Cluster, context: BackendContext, tracker: Tracker) -> None:
        self._cluster = cluster
        self._context = context
        self._tracker = tracker
        self._roster: Roster | None = None
        self._lock = threading.RLock()
        self._tidying = threading.Lock()
        self._thread: threading.Thread | None = None
        self._progresses: dict[str, tuple[Job, BatchProgress]] = {}
        self._last_busy: dict[str, float] = {}

    def begin(self) -> Roster:
        with self._lock:
            self._roster = self._roster or Roster(self._context.folder / "allocations.json")
            self._tracker.also_watched = {
                token: (each.cluster, each.batch_id)
                for token, each in self._roster.by_token.items()
                if each.is_accepted
            }
            if self._roster.by_token and not self._thread:
                self._thread = threading.Thread(target=self._keep_tidy, name="allocations", daemon=True)
                self._thread.start()
            return self._roster

    def close(self) -> None:
        """Idle allocations cost money. If the cluster does not answer, they end after `linger`."""

        def leave() -> None:
            with suppress(ControllerError):
                self._tidy(is_leaving=True)

        if self._roster and self._roster.by_token:
            thread = threading.Thread(target=leave, name="leave", daemon=True)
            thread.start()
            thread.join(LEAVING_SECONDS)

    @cached_property
    def is_in_use(self) -> bool:
        """An earlier controller may have had other settings."""
        packing, name = self._cluster.settings.packing, self._context.name
        own = (job for job in self._context.live_jobs() if job.spec.backend == name)
        return bool(packing and packing.linger) or any(BatchProgress.of(job).shape for job in own)

    def has_shape(self, job: Job) -> bool:
        return self.is_in_use and job.spec.backend == self._context.name and bool(self.progress_of(job).shape)

    def progress_of(self, job: Job) -> BatchProgress:
        known = self._progresses.get(job.id)
        if not known or known[0] is not job:
            known = self._progresses[job.id] = (job, BatchProgress.of(job))
        return known[1]

    def signals_of(self, job: Job) -> Signals | None:
        signals = self._tracker.signals.known.get(job.id)
        return signals if signals and signals.try_number >= self.progress_of(job).first_try else None

    def forget(self, job_ids: Iterable[str]) -> None:
        for job_id in job_ids:
            self._progresses.pop(job_id, None)

    def allocation(self, token: str) -> Allocation | None:
        return self.begin().by_token.get(token)

    def enlist(self, allocation: Allocation, jobs: Sequence[Job], progress: BatchProgress) -> None:
        """Gives the jobs its token in the same breath, or it would be dismissed for having no steps."""
        with self._lock:
            self.begin().put([allocation])
            self._context.record([Report(job.id, Event.WAITING, progress=progress) for job in jobs])
            self.begin()

    def survey(self) -> Mapping[str, Shape]:
        """By shape. It takes into the roster what the jobs know of their allocations."""
        with self._lock:
            roster, shapes = self.begin(), defaultdict[str, Shape](Shape)
            loads = {token: Load(each, self._stage(each)) for token, each in roster.by_token.items()}
            for job in self._context.live_jobs():
                if self.has_shape(job):
                    self._count(job, shapes[self.progress_of(job).shape or ""], loads)
            for token, load in loads.items():
                shapes[load.allocation.shape].loads[token] = load
            roster.put(load.allocation for load in loads.values())
            self.begin()
            return shapes

    def _count(self, job: Job, shape: Shape, loads: Mapping[str, Load]) -> None:
        progress, signals = self.progress_of(job), self.signals_of(job)
        if job.state in _UNDER_WAY and not signals:
            shape.waiting.append(job)
        if not (load := loads.get(progress.token or "")):
            return
        load.steps += 1
        if not load.allocation.is_accepted and job.state in (State.PENDING, State.RUNNING):
            known = {"is_accepted": True, "cluster": progress.cluster, "batch_id": progress.allocation or ""}
            load.allocation = load.allocation.model_copy(update=known)
            load.stage = self._stage(load.allocation)
        if signals and (owner := loads.get(signals.token)):
            owner.steps += owner is not load
            owner.running += job.state in _UNDER_WAY and not signals.outcome

    def note_work(self, token: str, job: Job) -> None:
        """The step has just ended in that allocation."""
        self._last_busy[token] = time.time()
        with self._lock:
            if allocation := self.allocation(token):
                # Not worth a write: after a restart, an earlier job of the allocation serves as well.
                self.begin().note(allocation.model_copy(update={"last_job": job.id}))

    def _stage(self, allocation: Allocation) -> Stage:
        snapshot, token = self._tracker.snapshot, allocation.token
        entry = most_alive(snapshot.entries.get((token, None), ()))
        age_then = time.time() - allocation.asked_at - (time.monotonic() - snapshot.asked_at)
        is_unlisted = token in snapshot.tokens and not entry and token not in snapshot.unreadable
        is_lost = is_unlisted and age_then > self._cluster.settings.sync_timeout
        return demand.stage_of(allocation, self._tracker.signals.known.get(token), entry, is_lost=is_lost)

    def _keep_tidy(self) -> None:
        problems, failures = RepeatLog(logger, f"the allocations on {self._cluster.settings.machine}"), 0
        while not self._context.closing.wait(TIDY_PAUSE.pause(failures + 1)):
            with self._lock:
                if not self.begin().by_token:
                    self._thread = None
                    return
            try:
                self._tracker.keep_watching()
                self._tidy(is_leaving=False)
                failures = 0
                problems.worked()
            except Exception as error:
                failures += 1
                if not self._context.closing.is_set():
                    problems.failed(str(error), trace=None if isinstance(error, ControllerError) else error)

    def _tidy(self, *, is_leaving: bool) -> None:
        with self._tidying:
            if going := self._dismiss(is_leaving=is_leaving):
                self._remove(going)

    def _dismiss(self, *, is_leaving: bool) -> list[Allocation]:
        """Under the lock, so that no step is offered before they are sure to take none."""
        with self._lock:
            going = [
                load
                for shape in self.survey().values()
                for load in demand.needless(
                    [*shape.loads.values()], len(shape.waiting), is_leaving=is_leaving
                )
            ]
            if new := [load for load in going if not load.allocation.is_dismissed]:
                mark_dismissed(self._cluster.shell, self._cluster.layout, [x.allocation.token for x in new])
                self.begin().put(load.allocation.model_copy(update={"is_dismissed": True}) for load in new)
                self._book_idle_time(new)
            return [load.allocation for load in going]

    def _book_idle_time(self, loads: Sequence[Load]) -> None:
        for load in loads:
            token, job_id = load.allocation.token, load.allocation.last_job
            signals, last_busy = self._tracker.signals.known.get(token), self._last_busy.pop(token, None)
            if signals and signals.outcome:
                # In an allocation's own signal, the number stands for milliseconds.
                seconds = signals.result_bytes / 1000
            elif load.stage is Stage.OPEN and last_busy:
                seconds = time.time() - last_busy
            else:
                continue
            with suppress(KeyError):  # the job has been removed since
                total = round(seconds + (self._context.job(job_id).progress.idle_after or 0), 3)
                self._context.record([Report(job_id, Event.WAITING, progress=JobProgress(idle_after=total))])

    def _remove(self, allocations: Sequence[Allocation]) -> None:
        cluster, layout = self._cluster, self._cluster.layout
        tasks = [
            (each.cluster, batch_id)
            for each in filter(self._needs_cancel, allocations)
            if (batch_id := self._batch_id(each))
        ]
        if complaint := cluster.client.cancel(tasks):
            raise ControllerError(f"An allocation that has no work cannot be cancelled yet: {complaint}")
        release_jobs(cluster.shell, layout, [("trash", layout.submission(x.token)) for x in allocations], 0)
        self._tracker.signals.forget(each.token for each in allocations)
        with self._lock:
            self.begin().drop(allocations)

    def _needs_cancel(self, allocation: Allocation) -> bool:
        """One that has started ends by itself, once it sees that it is dismissed."""
        entries = self._tracker.snapshot.entries.get((allocation.token, None), ())
        return allocation.token not in self._tracker.signals.known or any(x.stays_listed for x in entries)

    def _batch_id(self, allocation: Allocation) -> str:
        if allocation.batch_id:
            return allocation.batch_id
        listing = self._cluster.client.queue(allocation.cluster, {allocation.token: ""})
        return next((entry.batch_id for entry in listing.entries if entry.token == allocation.token), "")
