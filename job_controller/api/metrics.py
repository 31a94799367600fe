"""GET /metrics. All is counted from the journal's jobs, so a restart keeps the counts of those in it."""

import collections
import threading

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, metrics
from prometheus_client.exposition import generate_latest

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.watching.phases import seconds_spent

_COUNTERS = {
    # By the field of JobProgress that each adds up.
    "bytes_in": ("job_controller_sent_bytes", "Staged in for jobs."),
    "result_bytes": ("job_controller_result_bytes", "Written by jobs, to be fetched."),
    "cpu_seconds": ("job_controller_step_cpu_seconds", "Used by jobs."),
}


class Metrics:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._lock = threading.Lock()
        self._counted: dict[str, Job] = {}
        metrics.disable_created_metrics()  # type: ignore[no-untyped-call]
        self._registry = ours = CollectorRegistry()
        ProcessCollector(registry=ours)
        self._states = Gauge(
            "job_controller_jobs", "Jobs in each state.", ["backend", "state"], registry=ours
        )
        self._phases = Histogram(
            "job_controller_phase_seconds",
            "Time that ended jobs spent in each phase.",
            ["backend", "phase"],
            buckets=(0.1, 1, 10, 60, 600, 3600, 21600, 86400),
            registry=ours,
        )
        self._counters = {
            key: Counter(*words, ["backend"], registry=ours) for key, words in _COUNTERS.items()
        }

    def text(self) -> str:
        with self._lock:
            jobs = {job.id: job for job in self._controller.jobs()}
            for job in jobs.values():
                if (earlier := self._counted.get(job.id)) is not job:
                    self._count(job, earlier)
            self._counted = jobs
            states = collections.Counter((job.spec.backend, job.state) for job in jobs.values())
            self._states.clear()
            for backend in {*self._controller.config.backends, *(backend for backend, _ in states)}:
                for state in State:
                    self._states.labels(backend, state.value).set(states[backend, state])
                for counter in self._counters.values():
                    counter.labels(backend)  # so that it shows from 0
            return generate_latest(self._registry).decode()

    def _count(self, job: Job, earlier: Job | None) -> None:
        """Only what is new. Nothing is taken back, since Prometheus takes a fall for a restart."""
        for key, counter in self._counters.items():
            then, now = (getattr(each and each.progress, key, 0) or 0 for each in (earlier, job))
            counter.labels(job.spec.backend).inc(max(0, now - then))
        if job.state.is_final and not (earlier and earlier.state.is_final):
            for phase, seconds in seconds_spent(job).items():
                self._phases.labels(job.spec.backend, phase).observe(seconds)
