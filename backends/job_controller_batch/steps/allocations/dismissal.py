"""Ends allocations that have no work, and leaves nothing of them behind."""

import time
from collections.abc import Sequence
from contextlib import suppress

from job_controller.backend import BackendContext, ControllerError, Event, JobProgress, Report
from job_controller_agent.login.submissions import mark_dismissed
from job_controller_agent.login.trash import release_jobs
from job_controller_batch.cluster import Cluster
from job_controller_batch.scheduler import JobAddress
from job_controller_batch.steps.allocations.demand import Load, Stage, lingers
from job_controller_batch.steps.allocations.following import Follower


def dismiss(cluster: Cluster, context: BackendContext, follower: Follower, loads: Sequence[Load]) -> None:
    """No step may be offered meanwhile. Safe to repeat."""
    orders = [load.order for load in loads]
    folders = [cluster.layout.submission(order.token) for order in orders]
    cluster.call(mark_dismissed, folders)
    for load in (load for load in loads if not load.order.is_dismissed):
        follower.roster.put(load.order, is_dismissed=True)
        _book_idle_time(context, follower, load)
    if complaint := cluster.client.cancel(
        JobAddress(order.cluster, order.token, cluster.scheduler.task_id(order.batch_id, task))
        for order in orders
        for task in order.task_numbers
        if order.batch_id and not follower.leaves_by_itself(order, task)
    ):
        raise ControllerError(f"An allocation that has no work cannot be cancelled yet: {complaint}")
    cluster.call(release_jobs, cluster.layout.folders, [("trash", folder) for folder in folders], 0)
    follower.forget(orders)


def _book_idle_time(context: BackendContext, follower: Follower, load: Load) -> None:
    order = load.order
    job_id, ended = follower.last_ended.pop(order.token, (order.first_job, None))
    signals = follower.said_by(order, None)
    if signals and signals.outcome:
        seconds = signals.result_bytes / 1000  # in an allocation's own signal, it stands for milliseconds
    else:
        seconds = time.time() - ended if ended and load.stage is Stage.OPEN else 0
    if seconds and lingers(order.shape):
        with suppress(KeyError):  # the job has been removed since
            total = round(seconds + (context.job(job_id).progress.idle_after or 0), 3)
            context.record([Report(job_id, Event.WAITING, progress=JobProgress(idle_after=total))])
