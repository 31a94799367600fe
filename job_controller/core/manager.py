"""Moves jobs on. All slow work happens here, in lanes, so that one slow thing holds up no other."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from job_controller.backend import Backend
from job_controller.core.backoff import Backoff
from job_controller.core.disk import sync_file_system
from job_controller.core.job_slots import JobSlots
from job_controller.core.job_store import JobStore
from job_controller.core.jobs import Job, Report
from job_controller.core.lanes import BATCH_LIMIT, Lanes, Pace
from job_controller.core.progress import JobProgress
from job_controller.core.repeats import RepeatLog
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError, TransientError

OBSERVE_INTERVAL = 1.0
JOBS_AN_INTERVAL = 10_000
CROWD = 5000
LARGE_RESULT = 32 * 1024 * 1024
RETRY = Backoff(0.1, 10.0)
UNEXPECTED_ERROR_TRIES = 5

logger = logging.getLogger(__name__)


class Task(StrEnum):
    SUBMIT = "submit"
    CANCEL = "cancel"
    COLLECT = "collect"
    RELEASE = "release"


class Lane(NamedTuple):
    task: Task
    backend: str
    workspace: str = ""
    large: bool = False


class Manager:
    def __init__(
        self,
        store: JobStore,
        backend: Callable[[str], Backend],
        limits: Mapping[str, int],
        prepare: Callable[[Sequence[Job]], None],
    ):
        """`limits` has backends' `max_jobs`. `prepare` gets each batch before its backend's `submit`."""
        self._prepare = prepare
        self._store = store
        self._backend = backend
        self._lanes = Lanes(self._work, self._pace)
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._in_hand: set[str] = set()
        self._cancel_sent: set[str] = set()
        self._tries: Counter[tuple[str, Task]] = Counter()
        self._surprises: Counter[str] = Counter()
        self._watched: dict[str, dict[str, Job]] = defaultdict(dict)
        self._slots = {name: JobSlots(limit) for name, limit in limits.items()}
        self._held_back: dict[str, list[str]] = defaultdict(list)
        """By the job that they wait for."""
        self._news: dict[str, threading.Event] = {}
        self._problems: dict[Lane, RepeatLog] = {}

    def start(self) -> None:
        self._store.subscribe(self._route_all)

    def wake(self, backend: str) -> None:
        if news := self._news.get(backend):
            news.set()

    def close(self) -> Iterable[threading.Thread]:
        """Start no more work. Returns the threads that may still be at some."""
        self._closed.set()
        for news in list(self._news.values()):
            news.set()
        return self._lanes.close()

    def _route_all(self, jobs: Sequence[Job]) -> None:
        with self._lock:
            # Jobs that a backend has already count against its limit before any new one is let in.
            for job in sorted(jobs, key=lambda job: (job.awaits_submission, job.state is State.ACCEPTED)):
                self._route(job)

    def _route(self, job: Job) -> None:
        if job.id in self._in_hand:
            return  # it is routed when its batch is done
        if job.state.is_final and (waiting := self._held_back.pop(job.id, None)):
            for each in map(self._store.get_or_stand_in, waiting):
                if each.state is State.ACCEPTED:
                    self._route(each)
        if awaited := self._store.awaited_by(job):
            self._held_back[awaited[0].id].append(job.id)
            return
        slots = self._slots.get(job.spec.backend)
        if slots is None or slots.may_go_on(job):
            self._dispatch(job)
        while slots and (job_id := slots.next_in_line()):
            self._dispatch(self._store.get(job_id))

    def _dispatch(self, job: Job) -> None:
        name, lane = job.spec.backend, self._lane_for(job)
        if lane is None and not job.state.is_final:
            self._watch(job)
            return
        self._watched[name].pop(job.id, None)
        if lane is not None:
            self._lanes.put(lane, job.id, RETRY.pause(self._tries[job.id, lane.task]))

    def _lane_for(self, job: Job) -> Lane | None:
        name, workspace = job.spec.backend, job.spec.workspace
        match job.state:
            case State.ACCEPTED | State.SUBMITTING:
                return Lane(Task.SUBMIT, name, workspace)
            case State.STOPPING if job.id not in self._cancel_sent:
                return Lane(Task.CANCEL, name)
            case State.COLLECTING | State.SALVAGING:
                return Lane(Task.COLLECT, name, workspace, (job.progress.result_bytes or 0) > LARGE_RESULT)
            case State.FINISHED | State.FAILED | State.STOPPED if not job.released:
                return Lane(Task.RELEASE, name)
        return None

    def _pace(self, lane: Lane) -> Pace:
        """A batch costs much the same whatever its size, so wait for company while more jobs are to end."""
        patience = min(0.05 * len(self._watched.get(lane.backend, ())), 1.5)
        if lane.task is Task.COLLECT:
            return Pace(patience, patience)
        # The others also go through all live jobs, so with very many they are fewer and larger.
        scale = max(1, self._store.live_count() / CROWD)
        size = BATCH_LIMIT if lane.task is Task.SUBMIT else round(BATCH_LIMIT * min(scale, 4))
        if lane.task is Task.RELEASE:
            return Pace(0.2 + patience, (2 + patience) * scale, size)
        return Pace(0.02 * scale, 0.3 * scale, size)

    def _work(self, lane: Lane, job_ids: list[str]) -> None:
        with self._lock:
            job_ids = [
                job_id
                for job_id in job_ids
                if job_id not in self._in_hand and self._lane_for(self._store.get(job_id)) == lane
            ]
            self._in_hand.update(job_ids)
        if not job_ids:
            return
        # One for each lane: a workspace that works must not reset the count of one that fails.
        problems = self._problems.pop(lane, None) or RepeatLog(logger, f"{lane.backend}, {lane.task}")
        try:
            self._perform(lane, job_ids)
            problems.worked()
        except Exception as error:
            self._problems[lane] = problems
            if not self._closed.is_set():
                problems.failed(_describe(error), trace=None if isinstance(error, ControllerError) else error)
                self._try_to_record(self._verdicts(lane, job_ids, error))
        finally:
            self._hand_back(lane, job_ids)

    def _perform(self, lane: Lane, job_ids: list[str]) -> None:
        if lane.task is Task.SUBMIT:
            self._store.apply(Report(job_id, Event.SUBMIT) for job_id in job_ids)
            self._prepare([self._store.get(job_id) for job_id in job_ids])
        jobs = [job for job in map(self._store.get, job_ids) if self._lane_for(job) == lane]
        if not jobs:
            return
        backend = self._backend(lane.backend)
        match lane.task:
            case Task.SUBMIT:
                self._take_in(backend.submit(jobs))
            case Task.COLLECT:
                self._take_in(backend.collect(jobs), lane.workspace)
            case Task.CANCEL:
                backend.cancel(jobs)
                self._cancel_sent.update(job.id for job in jobs)
            case Task.RELEASE:
                backend.release(jobs)
                self._store.mark_released(job.id for job in jobs)

    def _take_in(self, reports: Iterable[Report], results_in: str = "") -> None:
        """One transaction for the batch, which keeps what was reported before an exception."""
        received: list[Report] = []
        try:
            for report in reports:
                received.append(report)
        finally:
            self._store.apply(_once_on_disk(received, results_in) if results_in else received)

    def _try_to_record(self, reports: Sequence[Report]) -> None:
        """For news of an error. The journal itself may be what fails, and then the work is repeated."""
        try:
            self._store.apply(reports)
        except Exception:
            logger.debug("Cannot record an error in the journal", exc_info=True)

    def _verdicts(self, lane: Lane, job_ids: list[str], error: Exception) -> list[Report]:
        """The one place that decides between trying again and failing."""
        reports = []
        for job_id in job_ids:
            if self._lane_for(self._store.get(job_id)) != lane:
                continue
            if isinstance(error, ControllerError):
                lasting = not isinstance(error, TransientError)
            else:
                self._surprises[job_id] += 1
                lasting = self._surprises[job_id] >= UNEXPECTED_ERROR_TRIES
            fails = lasting and lane.task in (Task.SUBMIT, Task.COLLECT)
            progress = JobProgress(unfetched=True) if fails and lane.task is Task.COLLECT else None
            event = Event.FAILED if fails else Event.WAITING
            reports.append(Report(job_id, event, _describe(error), progress=progress))
        return reports

    def _hand_back(self, lane: Lane, job_ids: list[str]) -> None:
        with self._lock:
            self._in_hand.difference_update(job_ids)
            for job in map(self._store.get, job_ids):
                if self._lane_for(job) == lane:
                    self._tries[job.id, lane.task] += 1
                else:
                    self._tries.pop((job.id, lane.task), None)
                    self._surprises.pop(job.id, None)
                if job.state.is_final:
                    self._cancel_sent.discard(job.id)
                    self._tries.pop((job.id, Task.SUBMIT), None)
                self._route(job)

    def _watch(self, job: Job) -> None:
        name = job.spec.backend
        if name not in self._news:
            self._news[name] = threading.Event()
            threading.Thread(target=self._observe, args=(name,), name=f"observe {name}", daemon=True).start()
        earlier = self._watched[name].get(job.id)
        self._watched[name][job.id] = job
        if earlier is None:
            self._news[name].set()

    def _observe(self, name: str) -> None:
        news, problems = self._news[name], RepeatLog(logger, f"{name}, observe")
        failures = 0
        while not self._closed.is_set():
            news.wait(OBSERVE_INTERVAL if self._watched[name] else None)
            news.clear()
            with self._lock:
                jobs = list(self._watched[name].values())
            if not jobs or self._closed.is_set():
                continue
            began = time.thread_time()
            try:
                reports = list(self._backend(name).observe(jobs))
                if failures:
                    reports = [*(Report(job.id, Event.WAITING) for job in jobs), *reports]
                for start in range(0, len(reports), BATCH_LIMIT):  # requests get their turn in between
                    self._store.apply(reports[start : start + BATCH_LIMIT])
                del reports
            except Exception as error:
                if self._closed.is_set():
                    return
                # Not knowing is no reason to fail a job that may be running well.
                failures += 1
                problems.failed(_describe(error), trace=None if isinstance(error, ControllerError) else error)
                self._try_to_record([Report(job.id, Event.WAITING, _describe(error)) for job in jobs])
                self._closed.wait(RETRY.pause(failures))
            else:
                failures = 0
                problems.worked()
                # With very many jobs a round is dear, so let news gather.
                longest = OBSERVE_INTERVAL * max(1, len(jobs) / JOBS_AN_INTERVAL)
                self._closed.wait(min(20 * (time.thread_time() - began), longest))


def _once_on_disk(reports: list[Report], workspace: str) -> list[Report]:
    """Nobody knows which files these steps wrote. A backend that does syncs them, and records the reports."""
    try:
        if any(report.event is Event.SUCCEEDED for report in reports):
            sync_file_system(workspace)
    except OSError as error:
        reason = (
            f"The results may not be on the disk of {workspace}: {error.strerror}. "
            "Check that disk, and run the step again."
        )
        return [
            replace(report, event=Event.FAILED, reason=reason) if report.event is Event.SUCCEEDED else report
            for report in reports
        ]
    return reports


def _describe(error: Exception) -> str:
    if isinstance(error, ControllerError):
        return str(error)
    return f"Unexpected {type(error).__name__}: {error}. The controller's own log has the details."
