"""What the journal keeps of a job on Kubernetes."""

from job_controller.backend import JobProgress


class PodProgress(JobProgress):
    """`backend_job_id` is the name of the Job, and is stored before the Job is made."""

    pod: str | None = None
    """Set once it has a container with a log."""
    failure: str = ""
    failed_helper: str | None = None
    ended_by_itself: bool = False
