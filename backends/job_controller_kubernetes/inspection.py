"""One look at jobs that have no controller, for `status`. It only reads."""

from collections.abc import Sequence

from job_controller.backend import Job
from job_controller.set_up import RemoteStatus
from job_controller_kubernetes.api import PODS, Api
from job_controller_kubernetes.cluster_status import ClusterStatus, JobState, read_cluster_status
from job_controller_kubernetes.pods import Pod, read_pod


def inspect(api: Api, selector: str, jobs: Sequence[Job]) -> dict[str, RemoteStatus]:
    pods = {pod.job_id: pod for pod in map(read_pod, api.items(PODS, labelSelector=selector))}
    is_plain = all(job.id in pods and pods[job.id].step_started for job in jobs)
    cluster = ClusterStatus() if is_plain else read_cluster_status(api, selector, of_jobs=True)
    return {job.id: _status(job, pods.get(job.id), cluster) for job in jobs}


def _status(job: Job, pod: Pod | None, cluster: ClusterStatus) -> RemoteStatus:
    if pod and pod.ending:
        return RemoteStatus("ended", pod.ending.failure, succeeded=not pod.ending.failure)
    if pod and pod.step_started:
        return RemoteStatus("running")
    if pod:
        return RemoteStatus("queued", str(pod.obstacle or cluster.obstacles.get(pod.name) or ""))
    if not (name := job.progress.backend_job_id):
        return RemoteStatus.unsubmitted()
    match cluster.jobs.get(name):
        case JobState.SUCCEEDED:
            return RemoteStatus("ended", succeeded=True)
        case JobState.FAILED:
            return RemoteStatus("ended", "Its Job has failed, and its pod is gone.")
        case JobState.SUSPENDED:
            return RemoteStatus("queued", "The Job is suspended until its queue admits it.")
        case JobState.OPEN:
            return RemoteStatus("queued", str(cluster.obstacles.get(name) or "Its Job has no pod."))
    return RemoteStatus("unknown", f"The cluster has no Job named {name}.")
