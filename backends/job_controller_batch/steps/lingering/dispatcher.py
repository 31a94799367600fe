"""Offers waiting steps to the allocations of their shape, and follows each to the one that took it."""

import math
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from job_controller.backend import BackendContext, Event, Job, Report, State
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import workspace_key
from job_controller_batch.login_node.allocations import read_claims, write_offers
from job_controller_batch.login_node.submissions import Claim
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Cause
from job_controller_batch.steps.claims import withdraw
from job_controller_batch.steps.lingering import demand
from job_controller_batch.steps.lingering.demand import Stage
from job_controller_batch.steps.lingering.fleet import Fleet, Shape
from job_controller_batch.steps.tracker import Tracker

WITHDRAWN = "withdrawn"


class Dispatcher:
    def __init__(self, cluster: Cluster, context: BackendContext, tracker: Tracker) -> None:
        self._cluster = cluster
        self._context = context
        self._tracker = tracker
        self.fleet = Fleet(cluster, context, tracker)
        self._offered: dict[str, int] = {}
        """The attempt, by job. Only this process's offers count, since a second one does no harm."""
        self._topped_up: dict[str, float] = {}

    @contextmanager
    def offering(self, jobs: Sequence[Job]) -> Iterator[None]:
        """Offers them once the block has queued them. Meanwhile `observe` does not."""
        self._offered.update({job.id: self.fleet.progress_of(job).attempt for job in jobs})
        offered: set[str] = set()
        try:
            yield
            offered = self._offer(self._context.job(job.id) for job in jobs)
        finally:
            for job_id in {job.id for job in jobs} - offered:
                self._offered.pop(job_id, None)

    def _offer(self, jobs: Iterable[Job]) -> set[str]:
        """Only steps that are PENDING: one whose submission may still be made void must not start."""
        layout, offers = self._cluster.layout, defaultdict[tuple[str, str], list[str]](list)
        attempts = {}
        for job in jobs:
            progress = self.fleet.progress_of(job)
            if progress.shape and job.state is State.PENDING:
                key = workspace_key(job.spec.workspace, layout.controller_id)
                offers[key, progress.shape].append(f"{job.id}:{progress.first_try}")
                attempts[job.id] = progress.attempt
        write_offers(self._cluster.shell, layout, offers)
        self._offered.update(attempts)
        return set(attempts)

    def observe(self, jobs: Sequence[Job]) -> list[Report]:
        """The tracker's news, as far as it is about the allocation that really has the step."""
        own = [job for job in jobs if self.fleet.has_shape(job)] if self.fleet.is_in_use else []
        if not own:
            return self._tracker.observe(jobs)
        self._tracker.signals.current()
        for name, shape in self.fleet.survey().items():
            self._tend(name, shape)
        self._follow(own)
        jobs = [job for job in map(self._context.job, (job.id for job in jobs)) if _is_observed(job)]
        return self._confirmed(self._tracker.observe(jobs))

    def forget(self, job_ids: Sequence[str]) -> None:
        self.fleet.forget(job_ids)
        for job_id in job_ids:
            self._offered.pop(job_id, None)

    def _follow(self, jobs: Sequence[Job]) -> None:
        reports = []
        for job in jobs:
            signals = self.fleet.signals_of(job)
            if signals and signals.token and signals.token != self.fleet.progress_of(job).token:
                reports.append(self._moved(job, signals.token))
        if reports:
            self._context.record(reports)

    def _moved(self, job: Job, token: str) -> Report:
        allocation = self.fleet.allocation(token)
        batch_id = (allocation and allocation.batch_id) or None
        cluster = allocation.cluster if allocation else self.fleet.progress_of(job).cluster
        progress = BatchProgress(token=token, cluster=cluster, allocation=batch_id, backend_job_id=batch_id)
        return Report(job.id, Event.WAITING, progress=progress)

    def _tend(self, name: str, shape: Shape) -> None:
        stranded, served = [], []
        for job in shape.waiting:
            load = shape.loads.get(self.fleet.progress_of(job).token or "")
            if job.state is State.PENDING and (load is None or load.stage is Stage.CLOSED):
                stranded.append(job)
            # Of a step whose allocation is GONE, the tracker learns why.
            elif job.state is State.PENDING and load and load.stage is not Stage.GONE:
                served.append(job)
        if unoffered := [job for job in served if not self._is_offered(job)]:
            # An earlier process may have died between taking a step back and recording that.
            owners = self._owners(unoffered)
            stranded += [job for job in unoffered if owners[job.id] == WITHDRAWN]
            self._offer(job for job in unoffered if owners[job.id] != WITHDRAWN)
        self._take_back(stranded or self._founders(name, shape, served))

    def _is_offered(self, job: Job) -> bool:
        return self._offered.get(job.id) == self.fleet.progress_of(job).attempt

    def _founders(self, name: str, shape: Shape, served: Sequence[Job]) -> Sequence[Job]:
        """Steps to submit anew, so that each brings a further allocation with it."""
        settings, now = self._cluster.settings, time.monotonic()
        if not (served and settings.packing) or len(served) < len(shape.waiting):
            return ()
        count = demand.room([*shape.loads.values()], len(served), settings.packing)
        if not count or now < self._topped_up.get(name, -math.inf) + settings.poll_interval:
            return ()
        self._topped_up = {
            key: at for key, at in self._topped_up.items() if now < at + settings.poll_interval
        }
        self._topped_up[name] = now
        return served[-count:]

    def _take_back(self, jobs: Sequence[Job]) -> None:
        """Those that no allocation has claimed end unstarted, and the collector has them submitted again."""
        if not jobs:
            return
        scheduler = self._cluster.scheduler
        progress = scheduler.progress(has_started=False, end_state=scheduler.state_for(Cause.SUCCESS))
        owners = self._settle_claims(jobs)
        self._context.record(
            [Report(job.id, Event.ENDED, progress=progress) for job in jobs if owners[job.id] == WITHDRAWN]
        )

    def _confirmed(self, reports: Sequence[Report]) -> list[Report]:
        """The end of the allocation that a step expected is not its end, if another has claimed it."""
        doubtful = {}
        for report in reports:
            job = self._context.job(report.job_id)
            if report.event is not Event.ENDED or not self.fleet.has_shape(job):
                continue
            progress, signals = self.fleet.progress_of(job), self.fleet.signals_of(job)
            if signals and signals.token == progress.token:
                self.fleet.note_work(signals.token, job)
            elif progress.token and not (signals and signals.outcome == WITHDRAWN):
                doubtful[job.id] = job
        owners = self._settle_claims([*doubtful.values()])
        held = {job.id for job in doubtful.values() if not self._has_ended(job, owners[job.id])}
        if any(owners[job_id] for job_id in held):
            self._context.wake()
        return [report for report in reports if report.job_id not in held]

    def _has_ended(self, job: Job, owner: str) -> bool:
        progress = self.fleet.progress_of(job)
        if owner:
            return owner in (WITHDRAWN, progress.token)
        # The claim is being written, or its disk is full. Any allocation of the shape may have made it.
        loads = self.fleet.survey()[progress.shape or ""].loads.values()
        return not any(load.stage is Stage.OPEN for load in loads)

    def _settle_claims(self, jobs: Sequence[Job]) -> dict[str, str]:
        """Claims the steps. By job: WITHDRAWN, the token of the allocation that came first, or nothing."""
        for job in jobs:
            self._offered.pop(job.id, None)
        withdrawn = withdraw(self._cluster, jobs, cancel=False)
        taken = [job for job in jobs if job.id not in withdrawn]
        owners = self._owners(taken)
        moved = [job for job in taken if owners[job.id] not in ("", self.fleet.progress_of(job).token)]
        if moved:
            self._context.record([self._moved(job, owners[job.id]) for job in moved])
        return dict.fromkeys(withdrawn, WITHDRAWN) | owners

    def _owners(self, jobs: Sequence[Job]) -> dict[str, str]:
        layout = self._cluster.layout
        claims = [Claim(layout.folder_of(job), self.fleet.progress_of(job).first_try) for job in jobs]
        return dict(zip((job.id for job in jobs), read_claims(self._cluster.shell, claims), strict=True))


def _is_observed(job: Job) -> bool:
    return job.state in (State.PENDING, State.RUNNING, State.STOPPING)
