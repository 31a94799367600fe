"""Keeps as many allocations as the packed steps need, and offers the steps to them."""

import hashlib
import logging
import os
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report, TransientError
from job_controller.toolkit import Backoff, RepeatLog
from job_controller_agent.files.records import encode_fields
from job_controller_agent.login.jobs import write_files
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import workspace_key
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.needs import Packing
from job_controller_batch.progress import BatchProgress, first_try_of, shape_of, token_of
from job_controller_batch.staging.disk_space import DiskSpace
from job_controller_batch.steps import retries
from job_controller_batch.steps.allocations import demand
from job_controller_batch.steps.allocations.demand import Load, Stage
from job_controller_batch.steps.allocations.following import Follower, Survey
from job_controller_batch.steps.allocations.roster import Order
from job_controller_batch.steps.claims import WITHDRAWN, claim_owners, withdraw
from job_controller_batch.steps.job_files import submission_spec, wants_modules
from job_controller_batch.steps.status import WAITING_IN_ALLOCATION
from job_controller_batch.steps.submit_once import Acceptance, Asked, Outcome, SubmitOnce
from job_controller_batch.steps.tracker import Tracker

NO_ROOM = "Waiting for an allocation to end, since packing.allocations allows no more."
PAUSE = Backoff(1, 30)
LEAVING_SECONDS = 5
LONGEST_LIST = 1000

logger = logging.getLogger(__name__)


@dataclass
class _Group:
    """What is remembered of the steps of one shape."""

    is_offered: dict[str, bool] = field(default_factory=dict)
    """By live step. Only this process's offers count, since a second one does no harm."""
    next_order_at: float = 0
    unclear_answers: int = 0
    reason: str = NO_ROOM
    """Why steps have no allocation to expect."""


class AllocationPool:
    """A process that only looks at jobs never starts it, so it submits and dismisses nothing."""

    def __init__(
        self,
        cluster: Cluster,
        context: BackendContext,
        tracker: Tracker,
        submit_once: SubmitOnce,
        disk_space: DiskSpace,
    ) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._packing = cluster.settings.packing or Packing()
        self._context = context
        self._tracker = tracker
        self._submit_once = submit_once
        self._disk_space = disk_space
        self._follower = Follower(cluster, context, tracker)
        self._roster = self._follower.roster
        self._lock = threading.RLock()
        self._groups: dict[str, _Group] = defaultdict(_Group)
        self._thread: threading.Thread | None = None

    def shape(self, job: Job, request: resources.Request) -> str:
        """Equal for the steps that one allocation can run. Their time limits may differ."""
        needs = request.needs.model_copy(update={"time": None})
        modules = request.lingers and wants_modules(job.spec)
        facts = (self._seed, job.spec.workspace, needs, request.has_container, modules)
        return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]

    def add(self, shape: str, jobs: Sequence[Job]) -> None:
        """Takes steps whose files are on the cluster."""
        if not self._packing.linger:
            # Later steps cannot count on an allocation that does not wait, so each batch has its own.
            shape += f"-{uuid.uuid4().hex[:8]}"
        with self._lock:
            self._start()
            progress = BatchProgress(shape=shape, packed=True, tasks=1, task=None)
            self._context.record([Report(job.id, Event.QUEUED, progress=progress) for job in jobs])
            self._groups[shape].is_offered |= {job.id: False for job in jobs}
            self._supply(self._survey(shape), has_new_steps=True)

    def observe(self, jobs: Sequence[Job]) -> list[Report]:
        return self._follower.observe(jobs) if self.take_up(jobs) else self._tracker.observe(jobs)

    def take_up(self, jobs: Sequence[Job]) -> bool:
        """Starts if any is a packed step, perhaps of an earlier process, and says whether that is so."""
        is_any_packed = any(map(shape_of, jobs))
        if is_any_packed and not self._thread:
            with self._lock:
                self._start()
        return is_any_packed

    def close(self) -> None:
        """Leaves waiting steps with allocations, and no idle one. Those would end only after `linger`."""

        def leave() -> None:
            with suppress(ControllerError):
                self._tend_all(is_leaving=True)

        if self._thread:
            thread = threading.Thread(target=leave, name="leave", daemon=True)
            thread.start()
            thread.join(LEAVING_SECONDS)

    @cached_property
    def _seed(self) -> str:
        """After a restart with other settings or another release, the old allocations get no new steps."""
        return hashlib.sha256(self._cluster.batch_script() + os.fsencode(repr(self._settings))).hexdigest()

    def _start(self) -> None:
        if self._thread:
            return
        for job in self._context.live_jobs():
            if job.spec.backend == self._context.name and (shape := shape_of(job)):
                self._groups[shape].is_offered.setdefault(job.id, False)
        self._tracker.also_watched = self._roster.batch_ids
        self._thread = threading.Thread(target=self._run, name="allocations", daemon=True)
        self._thread.start()

    def _run(self) -> None:
        problems, failures = RepeatLog(logger, f"the allocations on {self._settings.machine}"), 0
        spent = 0.0
        # With very many steps a round is dear, so it comes less often.
        while not self._context.closing.wait(max(PAUSE.pause(failures + 1), 20 * spent)):
            began = time.thread_time()
            with self._lock:
                if not (self._groups or self._roster.by_token):
                    self._thread = None
                    return
            try:
                # The tracker does so itself only while it observes a job.
                self._tracker.queue.keep_asking()
                self._tracker.signals.current()
                self._tend_all(is_leaving=False)
                failures = 0
                problems.worked()
            except Exception as error:
                failures += 1
                if not self._context.closing.is_set():
                    problems.failed(str(error), trace=None if isinstance(error, ControllerError) else error)
            spent = time.thread_time() - began

    def _tend_all(self, *, is_leaving: bool) -> None:
        """An error with one shape holds up no other."""
        errors = []
        with self._lock:
            shapes = {*self._groups, *(order.shape for order in self._roster.by_token.values())}
        for shape in shapes:
            try:
                with self._lock:
                    self._tend(shape, is_leaving=is_leaving)
            except ControllerError as error:
                errors.append(error)
        if errors:
            raise errors[0]

    def _tend(self, shape: str, *, is_leaving: bool) -> None:
        for order in self._roster.by_token.values():
            if (
                order.shape == shape
                and not order.is_accepted
                and (outcome := self._submit_once.recall(self._asked(order)))
            ):
                self._take_outcome(order, outcome)
        survey = self._survey(shape)
        unoffered = [job for job in survey.waiting if not self._groups[shape].is_offered[job.id]]
        if survey.stranded or unoffered:
            self._check_claims(survey.stranded, unoffered)
            survey = self._survey(shape)
        if survey.waiting:
            self._supply(survey, has_new_steps=False)
        keeps_idle = demand.lingers(shape) and not is_leaving
        if going := demand.needless(survey.loads, steps_wait=survey.has_unstarted, keeps_idle=keeps_idle):
            self._follower.dismiss(going)
            self._disk_space.sweep_soon()
        if not self._groups[shape].is_offered:
            del self._groups[shape]

    def _survey(self, shape: str) -> Survey:
        steps = self._groups[shape].is_offered
        jobs = [
            job for job in map(self._context.job, steps) if not job.state.is_final and shape_of(job) == shape
        ]
        for job_id in steps.keys() - {job.id for job in jobs}:
            del steps[job_id]
        return self._follower.survey(shape, jobs)

    def _check_claims(self, stranded: Sequence[Job], unoffered: Sequence[Job]) -> None:
        """Frees the stranded steps that nobody has claimed for another allocation."""
        jobs = [*stranded, *unoffered]
        # Files for other settings or another release suit no new allocation, so those steps start over.
        if not self._request(jobs[0]):
            unassigned = [job for job in unoffered if not token_of(job)]
            withdraw(self._cluster, [*stranded, *unassigned], cancel=False)
        owners = claim_owners(self._cluster, jobs, withdrawing=False)
        self._follower.assign([job for job in stranded if not owners[job.id]], None)
        for token in set(owners.values()) - {"", WITHDRAWN}:
            self._follower.assign([job for job in jobs if owners[job.id] == token], token)
        progress = self._cluster.scheduler.progress
        self._context.record(
            [
                Report(job.id, Event.RETRY, progress=retries.next_attempt(progress.of(job)))
                for job in jobs
                if owners[job.id] == WITHDRAWN and self._context.job(job.id) is job
            ]
        )

    def _request(self, job: Job) -> resources.Request | None:
        """None if today's settings would give the step another shape."""
        with suppress(ControllerError):
            request = resources.request_for(self._settings, job.spec)
            if self.shape(job, request) == (shape_of(job) or "").partition("-")[0]:
                return request
        return None

    def _supply(self, survey: Survey, *, has_new_steps: bool) -> None:
        """Offers the waiting steps, orders what they lack, and tells them which allocation to expect."""
        shape, group, layout = survey.shape, self._groups[survey.shape], self._cluster.layout
        unoffered = [job for job in survey.waiting if not group.is_offered[job.id]]
        if unoffered and demand.lingers(shape):
            folder = layout.offers(workspace_key(unoffered[0].spec.workspace, layout.controller_id))
            offer = encode_fields({"jobs": " ".join(f"{job.id}:{first_try_of(job)}" for job in unoffered)})
            # The time only puts offers in order. No other machine's clock is compared with it.
            self._cluster.call(write_files, {f"{folder}/{shape}.{time.time_ns()}": offer})
        group.is_offered |= {job.id: True for job in unoffered}
        try:
            self._order_what_lacks(survey, has_new_steps=has_new_steps)
        except ControllerError as error:
            group.reason = str(error)
            raise
        finally:
            self._assign(shape, [job for job in survey.waiting if not token_of(job)])

    def _order_what_lacks(self, survey: Survey, *, has_new_steps: bool) -> None:
        group, waiting, now = self._groups[survey.shape], survey.waiting, time.monotonic()
        count, slots = demand.shortfall(survey.loads, len(waiting), self._packing)
        if not count or not (request := self._request(waiting[0])):
            return
        if not has_new_steps and demand.expected(survey.loads):
            if now < group.next_order_at:
                return
            # The signals of steps that have just started may be late.
            last = waiting[-count * slots :]
            claimed = sum(map(bool, claim_owners(self._cluster, last, withdrawing=False).values()))
            count, slots = demand.shortfall(survey.loads, len(waiting) - claimed, self._packing)
            group.next_order_at = now + self._settings.poll_interval
        while count and not self._submit_once.pause:
            # One that stays has to be dismissed by itself, which no part of an array can be.
            tasks = 1 if self._packing.linger else min(count, self._submit_once.largest_array)
            token = uuid.uuid4().hex[:12]
            order = Order(token=token, shape=survey.shape, tasks=tasks, slots=slots, first_job=waiting[0].id)
            self._roster.put(order)
            outcome = self._submit(order, waiting[:LONGEST_LIST], request)
            self._take_outcome(order, outcome)
            count = count - tasks if outcome.acceptance is Acceptance.ACCEPTED else 0
        group.reason = self._submit_once.pause or group.reason

    def _submit(self, order: Order, jobs: Sequence[Job], request: resources.Request) -> Outcome:
        layout = self._cluster.layout
        needs = resources.of_allocation(request.needs, self._packing, order.slots)
        batch_job = self._submit_once.batch_job(order.token, jobs, order.tasks, needs, is_packed=True)
        key, folder = workspace_key(jobs[0].spec.workspace, layout.controller_id), batch_job.folder
        spec = submission_spec(self._settings, layout, key, jobs, request, order.slots, order.shape)
        try:
            command = self._submit_once.prepare(batch_job, {f"{folder}/spec": spec}, jobs)
        except ControllerError as error:
            self._roster.drop(order.token)
            if isinstance(error, TransientError | LoginRefused):
                raise
            return Outcome(Acceptance.FAILED, self._disk_space.make_or_explain(key, jobs, error))
        return self._submit_once.submit(self._asked(order), command)

    def _asked(self, order: Order) -> Asked:
        return Asked(order.token, order.tasks, order.shape, self._groups[order.shape].unclear_answers)

    def _take_outcome(self, order: Order, outcome: Outcome) -> None:
        group = self._groups[order.shape]
        group.reason, group.unclear_answers = outcome.reason, outcome.unclear_answers
        if outcome.acceptance is Acceptance.ACCEPTED:
            self._roster.put(order, is_accepted=True, cluster=outcome.cluster, batch_id=outcome.batch_id)
            group.reason = NO_ROOM
        elif outcome.acceptance is not Acceptance.UNKNOWN:
            self._roster.drop(order.token)
        if outcome.acceptance is Acceptance.FAILED and not self._expected(order.shape):
            unstarted = withdraw(self._cluster, self._survey(order.shape).waiting, cancel=False)
            self._context.record([Report(job_id, Event.FAILED, outcome.reason) for job_id in unstarted])

    def _expected(self, shape: str) -> Load | None:
        return demand.expected([*self._follower.loads(shape).values()])

    def _assign(self, shape: str, jobs: Sequence[Job]) -> None:
        if not jobs:
            return
        if not (load := self._expected(shape)):
            self._follower.assign(jobs, None, self._groups[shape].reason)
            return
        token, layout = load.order.token, self._cluster.layout
        self._follower.assign(jobs, token, WAITING_IN_ALLOCATION if load.stage is Stage.OPEN else "")
        self._context.wake()
        # The cache and `gc` go by these. An allocation writes its own as it claims a step.
        tokens = {f"{layout.folder_of(job)}/token": token.encode() for job in jobs}
        with suppress(ControllerError):
            self._cluster.call(write_files, tokens, makes_folders=False)  # a step may have been released
