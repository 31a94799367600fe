"""What pods' statuses do not tell: asked for all jobs at once, and only while some job is stuck."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from job_controller_kubernetes.api import EVENTS, JOBS, Api, MissingRight, Object
from job_controller_kubernetes.obstacles import Obstacle, of_warning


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
