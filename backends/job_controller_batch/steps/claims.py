"""A step runs only if its wrapper claims it first. The controller stops that by claiming it."""

from collections.abc import Sequence

from job_controller.backend import Job
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node import submissions
from job_controller_batch.progress import BatchProgress


def withdraw(cluster: Cluster, jobs: Sequence[Job], *, cancel: bool) -> set[str]:
    """Returns the ids of those that had not started. With `cancel`, a packed one that has is told to stop."""
    # A wrapper that does not see remote_root makes no claim there, so only the scheduler can stop it.
    if not jobs or cluster.settings.is_carried:
        return set()
    claims = [
        submissions.Claim(cluster.layout.folder_of(job), BatchProgress.of(job).first_try) for job in jobs
    ]
    return submissions.withdraw(cluster.shell, cluster.layout, claims, cancel=cancel)
