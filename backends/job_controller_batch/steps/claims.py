"""A step runs only if its agent claims it first. The controller stops that by claiming it."""

from collections.abc import Sequence

from job_controller.backend import Job
from job_controller_agent.login import submissions
from job_controller_agent.login.submissions import read_claims
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import first_try_of

WITHDRAWN = "withdrawn"


def withdraw(cluster: Cluster, jobs: Sequence[Job], *, cancel: bool) -> set[str]:
    """Returns the ids of those that had not started. With `cancel`, a packed one that has is told to stop."""
    # An agent that does not see remote_root makes no claim there, so only the scheduler can stop it.
    if not jobs or cluster.settings.is_carried:
        return set()
    return cluster.call(submissions.withdraw, cluster.layout.signals, _claims(cluster, jobs), cancel=cancel)


def claim_owners(cluster: Cluster, jobs: Sequence[Job], *, withdrawing: bool) -> dict[str, str]:
    """By packed step: WITHDRAWN, the token of the allocation that has claimed it, or nothing."""
    withdrawn = withdraw(cluster, jobs if withdrawing else (), cancel=False)
    others = [job for job in jobs if job.id not in withdrawn]
    owners = cluster.call(read_claims, _claims(cluster, others)) if others else []
    return dict.fromkeys(withdrawn, WITHDRAWN) | {job.id: x for job, x in zip(others, owners, strict=True)}


def _claims(cluster: Cluster, jobs: Sequence[Job]) -> list[submissions.Claim]:
    return [submissions.Claim(cluster.layout.folder_of(job), first_try_of(job)) for job in jobs]
