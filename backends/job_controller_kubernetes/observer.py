"""Turns what the cluster shows into reports, and gives up on steps that cannot start."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from job_controller.backend import Event, Job, Report, State
from job_controller_kubernetes.api import PODS, Api
from job_controller_kubernetes.cluster_status import SUSPENDED, ClusterStatus, JobState, read_cluster_status
from job_controller_kubernetes.manifest import JOB_LABEL, TERMINATION_SECONDS, job_name
from job_controller_kubernetes.pods import DELETED, Obstacle, Patience, Pod, PodProgress
from job_controller_kubernetes.settings import KubernetesSettings
from job_controller_kubernetes.watch import PodWatch

LISTING_SECONDS = 2.0
LEAVING_SECONDS = TERMINATION_SECONDS + 60

_JOB_DELETED = (
    "The Job was deleted before the step ended. Ask the cluster's administrator why, and submit it again."
)
_NODE_SILENT = "The pod was deleted, and its node has not confirmed that it stopped. Check the node."
_NO_POD_LEFT = (
    "The pod was removed before its end was seen, so its output may be incomplete. Its Job says it succeeded."
)


@dataclass
class _Clocks:
    """When each kind of wait began for one job, by this process's monotonic clock."""

    first_seen: float
    leaving: float | None = None
    held_up: dict[Patience, float] = field(default_factory=dict)


class Observer:
    """For one thread at a time."""

    def __init__(self, api: Api, watch: PodWatch, selector: str, settings: KubernetesSettings) -> None:
        self._api = api
        self._watch = watch
        self._selector = selector
        self._settings = settings
        self._clocks: dict[str, _Clocks] = {}
        self._cluster = ClusterStatus()
        self._next_listing = 0.0

    def reports(self, jobs: Sequence[Job]) -> list[Report]:
        # Cancelled before they were sent, so they end even while the cluster is out of reach.
        if never_sent := [job for job in jobs if not job.progress.backend_job_id]:
            return [_ended(job, None, PodProgress(failure=_JOB_DELETED)) for job in never_sent]
        self._watch.require()
        now = time.monotonic()
        self._clocks = {job.id: self._clocks.get(job.id) or _Clocks(now) for job in jobs}
        pods = {job.id: self._watch.pod_of(job.id) for job in jobs}
        if any(pod and pod.has_node and not (pod.ending or pod.is_gone) for pod in pods.values()):
            for clocks in self._clocks.values():
                clocks.held_up.pop(Patience.ROOM, None)
        listed = self._renew_listing(pods, now)
        reports = (self._report(job, pods[job.id], job.id in listed, now) for job in jobs)
        return [report for report in reports if report]

    def _renew_listing(self, pods: dict[str, Pod | None], now: float) -> set[str]:
        """Returns the jobs without a pod that a new listing speaks for."""
        if now < self._next_listing:
            return set()
        old = {key: pod for key, pod in pods.items() if now - self._clocks[key].first_seen > LISTING_SECONDS}
        without_pod = {key for key, pod in old.items() if pod is None or (pod.is_gone and not pod.ending)}
        if without_pod or any(pod and _is_being_set_up(pod) for pod in old.values()):
            self._cluster = read_cluster_status(self._api, self._selector, of_jobs=bool(without_pod))
            self._next_listing = now + max(LISTING_SECONDS, 10 * (time.monotonic() - now))
        return without_pod

    def _report(self, job: Job, pod: Pod | None, is_listed: bool, now: float) -> Report | None:
        if pod and pod.ending:
            return _ended(job, pod, pod.ending, by_itself=not pod.is_leaving)
        if pod is None or pod.is_gone:
            if job.state is State.STOPPING:
                return _ended(job, pod, PodProgress(failure=DELETED))
            return self._without_pod(job, pod, now) if is_listed else None
        if pod.is_leaving:
            clocks = self._clocks[job.id]
            clocks.leaving = clocks.leaving or now
            if now - clocks.leaving > LEAVING_SECONDS:
                return _ended(job, pod, PodProgress(failure=_NODE_SILENT))
        if job.state is State.STOPPING:
            return None
        if pod.step_started:
            started = Report(job.id, Event.STARTED, progress=PodProgress(pod=pod.name))
            return None if job.state is State.RUNNING else started
        obstacle = self._cluster.obstacles.get(pod.name) if _is_being_set_up(pod) else pod.obstacle
        return self._waiting(job, pod, obstacle, now)

    def _without_pod(self, job: Job, pod: Pod | None, now: float) -> Report | None:
        name = job_name(job, self._settings)
        state = self._cluster.jobs.get(name)
        had_pod = pod is not None or job.state is State.RUNNING
        if state is JobState.SUSPENDED and not had_pod:
            return Report(job.id, Event.QUEUED, SUSPENDED)
        if state is JobState.OPEN and not had_pod:
            return self._waiting(job, None, self._cluster.obstacles.get(name), now)
        if pod is None and self._api.get(PODS, labelSelector=f"{JOB_LABEL}={job.id}")["items"]:
            return None  # the watch is behind
        if state is JobState.SUCCEEDED:
            success = PodProgress(failure="", exit_code=0)
            return _ended(job, pod, success, notes=[_NO_POD_LEFT], by_itself=True)
        return _ended(job, pod, PodProgress(failure=DELETED if state else _JOB_DELETED))

    def _waiting(self, job: Job, pod: Pod | None, obstacle: Obstacle | None, now: float) -> Report | None:
        if obstacle:
            setting = "start_timeout" if obstacle.patience is Patience.START else "schedule_timeout"
            patience = 0 if obstacle.patience is Patience.NONE else getattr(self._settings, setting)
            if now - self._clocks[job.id].held_up.setdefault(obstacle.patience, now) >= patience:
                waited = f" The step waited {patience:g} s ({setting})." if patience else ""
                return _ended(job, pod, PodProgress(failure=f"{obstacle}{waited}"))
        reason = str(obstacle or "")
        return None if reason == job.reason else Report(job.id, Event.QUEUED, reason)


def _is_being_set_up(pod: Pod) -> bool:
    return pod.has_node and not (pod.has_begun or pod.obstacle or pod.ending)


def _ended(
    job: Job, pod: Pod | None, ending: PodProgress, *, by_itself: bool = False, notes: Sequence[str] = ()
) -> Report:
    """Carries all that `collect` needs, since the pod may be gone by then."""
    name = pod.name if pod and pod.has_begun else None
    progress = ending.model_copy(update={"ended_by_itself": by_itself, "pod": name})
    return Report(job.id, Event.ENDED, notes=notes, progress=progress.without_unknowns())
