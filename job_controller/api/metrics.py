"""GET /metrics. All is counted from the journal's jobs, so a restart keeps the counts of those in it."""

import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.watching.phases import seconds_spent

_BUCKETS = {str(bound): bound for bound in (0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21600.0, 86400.0)}
_BUCKETS["+Inf"] = float("inf")
_COUNTERS = {
    # By the field of JobProgress that each adds up.
    "bytes_in": ("sent_bytes", "Staged in for jobs."),
    "result_bytes": ("result_bytes", "Written by jobs, to be fetched."),
    "cpu_seconds": ("step_cpu_seconds", "Used by jobs."),
}


@dataclass
class _Histogram:
    counts: Counter[str] = field(default_factory=Counter)
    seconds: float = 0


@dataclass
class _Totals:
    """Of one backend's jobs."""

    sums: dict[str, float] = field(default_factory=lambda: dict.fromkeys(_COUNTERS, 0))
    phases: dict[str, _Histogram] = field(default_factory=lambda: defaultdict(_Histogram))

    def add(self, job: Job) -> None:
        progress = job.progress
        for key in _COUNTERS:
            self.sums[key] += getattr(progress, key) or 0
        if job.state.is_final:
            for phase, seconds in seconds_spent(job).items():
                self.phases[phase].seconds += seconds
                self.phases[phase].counts.update(name for name, bound in _BUCKETS.items() if seconds <= bound)


class Metrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._lock = threading.Lock()
        self._last_counted: Sequence[Job] = ()
        self._pruned: dict[str, _Totals] = defaultdict(_Totals)
        """Still counted, since Prometheus takes a counter that falls for a restart."""
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            jobs = self._controller.jobs()
            present = {job.id for job in jobs}
            for job in self._last_counted:
                if job.id not in present:
                    self._pruned[job.spec.backend].add(job)
            self._last_counted = jobs
            totals = deepcopy(self._pruned)
        for backend in self._controller.config.backends:
            totals.setdefault(backend, _Totals())
        for job in jobs:
            totals[job.spec.backend].add(job)
        yield _states(list(totals), jobs)
        yield _phases(totals)
        yield from _counters(totals)


def _states(backends: Sequence[str], jobs: Sequence[Job]) -> Metric:
    gauge = GaugeMetricFamily("job_controller_jobs", "Jobs in each state.", labels=["backend", "state"])
    counts = Counter((job.spec.backend, job.state) for job in jobs)
    for backend in backends:
        for state in State:
            gauge.add_metric([backend, state.value], counts[backend, state])
    return gauge


def _phases(totals: Mapping[str, _Totals]) -> Metric:
    meaning = "Time that ended jobs spent in each phase."
    histogram = HistogramMetricFamily("job_controller_phase_seconds", meaning, labels=["backend", "phase"])
    for backend, total in totals.items():
        for phase, spent in total.phases.items():
            buckets = [(name, spent.counts[name]) for name in _BUCKETS]
            histogram.add_metric([backend, phase], buckets, spent.seconds)
    return histogram


def _counters(totals: Mapping[str, _Totals]) -> Iterator[Metric]:
    for key, (name, meaning) in _COUNTERS.items():
        counter = CounterMetricFamily(f"job_controller_{name}", meaning, labels=["backend"])
        for backend, total in totals.items():
            counter.add_metric([backend], total.sums[key])
        yield counter
