"""GET /metrics. All is counted from the journal's jobs, so a restart resets nothing."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Metric, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.progress import JobProgress
from job_controller.core.states import State
from job_controller.watching.phases import seconds_spent

_BOUNDS = (0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 21600.0, 86400.0)
_TOTALS: list[tuple[str, str, Callable[[JobProgress], float | None]]] = [
    ("job_controller_sent_bytes", "Staged in for jobs.", lambda job: job.bytes_in),
    ("job_controller_result_bytes", "Written by jobs, to be fetched.", lambda job: job.result_bytes),
    ("job_controller_step_cpu_seconds", "Used by jobs.", lambda job: job.cpu_seconds),
]


class Metrics(Collector):
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> str:
        return generate_latest(self._registry).decode()

    def collect(self) -> Iterator[Metric]:
        backends: dict[str, list[Job]] = {name: [] for name in self._controller.config.backends}
        for job in self._controller.jobs():
            backends.setdefault(job.spec.backend, []).append(job)
        yield _states(backends)
        yield _phases(backends)
        progress = {backend: [job.progress for job in jobs] for backend, jobs in backends.items()}
        for name, meaning, figure in _TOTALS:
            total = CounterMetricFamily(name, meaning, labels=["backend"])
            for backend, jobs in progress.items():
                total.add_metric([backend], sum(figure(job) or 0 for job in jobs))
            yield total


def _states(backends: dict[str, list[Job]]) -> Metric:
    gauge = GaugeMetricFamily("job_controller_jobs", "Jobs in each state.", labels=["backend", "state"])
    for backend, jobs in backends.items():
        counts = Counter(job.state for job in jobs)
        for state in State:
            gauge.add_metric([backend, state.value], counts[state])
    return gauge


def _phases(backends: dict[str, list[Job]]) -> Metric:
    histogram = HistogramMetricFamily(
        "job_controller_phase_seconds",
        "Time that ended jobs spent in each phase.",
        labels=["backend", "phase"],
    )
    for backend, jobs in backends.items():
        phases = defaultdict(list)
        for job in jobs:
            if job.state.is_final:
                for phase, seconds in seconds_spent(job).items():
                    phases[phase].append(seconds)
        for phase, spent in phases.items():
            spent.sort()
            buckets = [(str(bound), bisect_right(spent, bound)) for bound in _BOUNDS]
            histogram.add_metric([backend, phase], [*buckets, ("+Inf", len(spent))], sum(spent))
    return histogram
