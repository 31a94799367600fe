"""Lists Jobs, pods and events, for what the watch cannot show. It only reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from job_controller.backend import Job
from job_controller.set_up import Sighting
from job_controller_kubernetes.api import EVENTS, JOBS, PODS, Api, MissingRight, Object
from job_controller_kubernetes.pods import Obstacle, Pod, of_warning, read_pod

SUSPENDED = "The Job is suspended until its queue admits it."


class JobState(Enum):
    OPEN = auto()
    SUSPENDED = auto()
    SUCCEEDED = auto()
    FAILED = auto()


@dataclass(frozen=True)
class ClusterStatus:
    jobs: Mapping[str, JobState] = field(default_factory=dict)
    """By name."""
    obstacles: Mapping[str, Obstacle] = field(default_factory=dict)
    """By the name of the Job or pod that is held up."""


def read_cluster_status(api: Api, selector: str, *, of_jobs: bool) -> ClusterStatus:
    """What pods' statuses do not tell: asked for all jobs at once, and only while some job is stuck."""
    listed = api.items(JOBS, labelSelector=selector) if of_jobs else ()
    jobs = {job["metadata"]["name"]: _state(job) for job in listed}
    try:
        warnings = sorted(api.items(EVENTS, fieldSelector="type=Warning"), key=_time)
    except MissingRight:
        # REANA's own role may lack this right, and jobs that run well need none.
        return ClusterStatus(jobs)
    obstacles = {_subject(event): obstacle for event in warnings if (obstacle := of_warning(event))}
    if obstacles:
        # Warnings are never taken back. A pod that pulls its image has got past them.
        for event in api.items(EVENTS, fieldSelector="reason=Pulling"):
            obstacles.pop(_subject(event), None)
    return ClusterStatus(jobs, obstacles)


def _state(job: Object) -> JobState:
    status = job.get("status", {})
    # A pod is on this list from before it can vanish until it is counted.
    uncounted = status.get("uncountedTerminatedPods", {})
    conditions = {each["type"] for each in status.get("conditions", []) if each["status"] == "True"}
    if status.get("failed") or uncounted.get("failed") or "Failed" in conditions:
        return JobState.FAILED
    if status.get("succeeded") or uncounted.get("succeeded"):
        return JobState.SUCCEEDED
    return JobState.SUSPENDED if job["spec"].get("suspend") else JobState.OPEN


def _subject(event: Object) -> str:
    return str(event["involvedObject"].get("name"))


def _time(event: Object) -> str:
    return event.get("lastTimestamp") or event.get("eventTime") or ""


def inspect(api: Api, selector: str, jobs: Sequence[Job]) -> dict[str, Sighting]:
    """One look at jobs that have no controller, for `status`."""
    pods = {pod.job_id: pod for pod in map(read_pod, api.items(PODS, labelSelector=selector))}
    is_plain = all(job.id in pods and pods[job.id].step_started for job in jobs)
    cluster = ClusterStatus() if is_plain else read_cluster_status(api, selector, of_jobs=True)
    return {job.id: _status(job, pods.get(job.id), cluster) for job in jobs}


def _status(job: Job, pod: Pod | None, cluster: ClusterStatus) -> Sighting:
    if pod and pod.ending:
        return Sighting("ended", pod.ending.failure, succeeded=not pod.ending.failure)
    if pod and pod.step_started:
        return Sighting("running")
    if pod:
        return Sighting("queued", str(pod.obstacle or cluster.obstacles.get(pod.name) or ""))
    if not (name := job.progress.backend_job_id):
        return Sighting.unsubmitted()
    match cluster.jobs.get(name):
        case JobState.SUCCEEDED:
            return Sighting("ended", succeeded=True)
        case JobState.FAILED:
            return Sighting("ended", "Its Job has failed, and its pod is gone.")
        case JobState.SUSPENDED:
            return Sighting("queued", SUSPENDED)
        case JobState.OPEN:
            return Sighting("queued", str(cluster.obstacles.get(name) or "Its Job has no pod."))
    return Sighting("unknown", f"The cluster has no Job named {name}.")
