"""One look at jobs that have no controller, for `status`. It only reads."""

from collections.abc import Sequence

from job_controller.backend import Job
from job_controller.set_up import Sighting
from job_controller_kubernetes.api import PODS, Api
from job_controller_kubernetes.pods import Pod, read_pod
from job_controller_kubernetes.survey import JobState, Survey, take_survey


def inspect(api: Api, selector: str, jobs: Sequence[Job]) -> dict[str, Sighting]:
    pods = {pod.job_id: pod for pod in map(read_pod, api.items(PODS, labelSelector=selector))}
    is_plain = all(job.id in pods and pods[job.id].step_started for job in jobs)
    survey = Survey() if is_plain else take_survey(api, selector, of_jobs=True)
    return {job.id: _sighting(job, pods.get(job.id), survey) for job in jobs}


def _sighting(job: Job, pod: Pod | None, survey: Survey) -> Sighting:
    if pod and pod.ending:
        return Sighting("ended", pod.ending.failure, succeeded=not pod.ending.failure)
    if pod and pod.step_started:
        return Sighting("running")
    if pod:
        return Sighting("queued", str(pod.obstacle or survey.obstacles.get(pod.name) or ""))
    if not (name := job.progress.backend_job_id):
        return Sighting.unsubmitted()
    match survey.jobs.get(name):
        case JobState.SUCCEEDED:
            return Sighting("ended", succeeded=True)
        case JobState.FAILED:
            return Sighting("ended", "Its Job has failed, and its pod is gone.")
        case JobState.SUSPENDED:
            return Sighting("queued", "The Job is suspended until its queue admits it.")
        case JobState.OPEN:
            return Sighting("queued", str(survey.obstacles.get(name) or "Its Job has no pod."))
    return Sighting("unknown", f"The cluster has no Job named {name}.")
