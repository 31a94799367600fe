"""Gives steps to the allocations that there are, and asks for more where those are too few."""

import hashlib
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from job_controller.backend import BackendContext, Event, Job, Report, State
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.jobs import write_files
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import BatchJob
from job_controller_batch.staging.mirror import StagedIn
from job_controller_batch.steps.job_files import Files, Step, submission_files, wants_modules, wrapper
from job_controller_batch.steps.lingering import demand
from job_controller_batch.steps.lingering.demand import Load
from job_controller_batch.steps.lingering.dispatcher import Dispatcher
from job_controller_batch.steps.lingering.roster import Allocation
from job_controller_batch.steps.staged_steps import staged_report
from job_controller_batch.steps.status import WAITING_IN_ALLOCATION
from job_controller_batch.steps.submit_once import SubmitOnce

NO_ROOM = "Waiting for an allocation to end or to be accepted, since packing.allocations allows no more."


@dataclass(frozen=True, kw_only=True)
class Batch:
    """What the steps of one stage-in have in common."""

    key: str
    staged: StagedIn
    bytes_each: int
    has_siblings: bool


class Placer:
    def __init__(
        self, cluster: Cluster, context: BackendContext, submit_once: SubmitOnce, dispatcher: Dispatcher
    ) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._context = context
        self._submit_once = submit_once
        self._fleet = dispatcher.fleet
        self._dispatcher = dispatcher
        self._wrapper = wrapper(cluster.scheduler, is_packed=True)
        # After a restart with other settings or another release, the old allocations get no new steps.
        self._seed = hashlib.sha256(self._wrapper + os.fsencode(repr(self._settings))).hexdigest()

    def _shape(self, key: str, job: Job, request: resources.Request) -> str:
        """Equal for the steps that one allocation can run. Their time limits may differ."""
        needs = request.needs.model_copy(update={"time": None})
        facts = (self._seed, key, needs, request.has_container, wants_modules(job.spec))
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

    def with_hosts(
        self, key: str, jobs: Sequence[Job], request_for: Callable[[Job], resources.Request]
    ) -> list[Job]:
        """Those that need no new submission."""
        if not (self._settings.packing and self._settings.packing.linger):
            return []
        hosted = {
            name for name, shape in self._fleet.survey().items() if demand.host([*shape.loads.values()])
        }
        return [
            job
            for job in jobs
            if (request := request_for(job)).lingers and self._shape(key, job, request) in hosted
        ]

    def place(self, steps: Sequence[Step], batch: Batch) -> None:
        by_shape = defaultdict(list)
        for step in steps:
            by_shape[self._shape(batch.key, step.job, step.request)].append(step)
        for shape, own in by_shape.items():
            self._place(shape, own, batch)

    def _place(self, shape: str, steps: Sequence[Step], batch: Batch) -> None:
        assert self._settings.packing
        # From here on they count as waiting, so no allocation of their shape is dismissed as needless.
        progress = BatchProgress(shape=shape, packed=True, tasks=1, task=None)
        self._context.record(
            [staged_report(self._settings, step, batch.staged, batch.bytes_each, progress) for step in steps]
        )
        loads, waiting = self._survey(shape)
        count = min(len(steps), demand.room(loads, waiting, self._settings.packing))
        for number in range(count):
            if not self._submit_once.pause:
                own = steps[len(steps) * number // count : len(steps) * (number + 1) // count]
                self._ask_for_allocation(shape, own, batch)
        if not (left := [step for step in steps if self._is_unplaced(step.job)]):
            return
        if allocation := demand.host(self._survey(shape)[0]):
            self._join(allocation, left, batch)
        elif not count:
            self._context.record([Report(step.job.id, Event.WAITING, NO_ROOM) for step in left])

    def _survey(self, name: str) -> tuple[list[Load], int]:
        shape = self._fleet.survey().get(name)
        return ([*shape.loads.values()], len(shape.waiting)) if shape else ([], 0)

    def _is_unplaced(self, job: Job) -> bool:
        job = self._context.job(job.id)
        return job.state is State.SUBMITTING and not BatchProgress.of(job).token

    def _ask_for_allocation(self, shape: str, steps: Sequence[Step], batch: Batch) -> None:
        token, packing, scheduler = uuid.uuid4().hex[:12], self._settings.packing, self._cluster.scheduler
        assert packing
        allocation = Allocation(token=token, shape=shape, last_job=steps[0].job.id)
        self._fleet.enlist(allocation, [step.job for step in steps], BatchProgress(token=token))
        folder = self._cluster.layout.submission(token)
        needs = resources.of_allocation(steps[0].request.needs, packing, packing.steps_at_once)
        batch_job = BatchJob(
            step_names=[step.job.spec.name for step in steps],
            token=token,
            folder=folder,
            options=scheduler.options(needs),
            script=self._wrapper,
            arguments=(folder, str(round(self._settings.sync_timeout))),
            may_requeue=False,
        )
        files = self._files(allocation, steps, batch)
        with self._dispatcher.offering(jobs := self._current(steps)):
            self._context.record(self._submit_once.submit(batch_job, jobs, files))

    def _join(self, allocation: Allocation, steps: Sequence[Step], batch: Batch) -> None:
        files, folder = (
            self._files(allocation, steps, batch),
            self._cluster.layout.submission(allocation.token),
        )
        # The submission's own files are in use, and stay as they are.
        files.folders.remove(folder)
        del files.contents[f"{folder}/spec"]
        write_files(self._cluster.shell, files.folders, files.contents)
        batch_id = allocation.batch_id or None
        progress = BatchProgress(
            token=allocation.token, cluster=allocation.cluster, allocation=batch_id, backend_job_id=batch_id
        )
        with self._dispatcher.offering(jobs := self._current(steps)):
            self._context.record(
                [Report(job.id, Event.QUEUED, WAITING_IN_ALLOCATION, progress=progress) for job in jobs]
            )

    def _files(self, allocation: Allocation, steps: Sequence[Step], batch: Batch) -> Files:
        assert self._settings.packing
        return submission_files(
            self._settings,
            self._cluster.layout,
            batch.key,
            allocation.token,
            steps,
            batch.staged,
            self._settings.packing.steps_at_once,
            has_siblings=batch.has_siblings,
            shape=allocation.shape,
        )

    def _current(self, steps: Sequence[Step]) -> list[Job]:
        return [self._context.job(step.job.id) for step in steps]
