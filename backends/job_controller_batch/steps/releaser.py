"""Leaves nothing of an ended job behind: in the queue, on the cluster's disk, or in the workspace."""

from collections.abc import Sequence

from job_controller.backend import BackendContext, Job, JobProgress, State, TransientError
from job_controller_agent.login.trash import make_room, release_jobs
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress, token_of
from job_controller_batch.scheduler import JobAddress, Phase
from job_controller_batch.staging.disk_space import DiskSpace
from job_controller_batch.staging.publisher import publication_note
from job_controller_batch.staging.retrieval import StagingFolder
from job_controller_batch.steps.claims import withdraw


class Releaser:
    def __init__(self, cluster: Cluster, context: BackendContext, disk_space: DiskSpace) -> None:
        self._cluster = cluster
        self._context = context
        self._disk_space = disk_space

    def release_on_cluster(self, jobs: Sequence[Job]) -> None:
        staged = [(job, progress) for job in jobs if (progress := BatchProgress.of(job)).has_folder]
        if not staged:
            return
        # Such a job has failed here without the tracker's having seen it end.
        self._cancel([job for job, progress in staged if progress.token and progress.has_started is None])
        in_use = {
            token_of(job) for job in self._context.live_jobs() if job.spec.backend == self._context.name
        }
        # Allocations outlive their steps, and the pool removes them.
        spent = [progress for _, progress in staged if progress.token not in in_use and not progress.shape]
        # Version 0.1 stored packed steps with no shape. Their allocations have nothing left to do.
        allocations = [
            JobAddress(done.cluster, done.token or "", done.allocation)
            for done in spent
            if done.packed and done.allocation
        ]
        self._cluster.client.cancel(allocations, only_waiting=True)

        layout = self._cluster.layout
        fates = [(fate(job.state, progress), layout.folder_of(job)) for job, progress in staged]
        fates += [("trash", layout.submission(token)) for token in {done.token for done in spent} if token]
        if self._cluster.call(release_jobs, layout.folders, fates, self._cluster.settings.keep_failed):
            self._cluster.call(make_room, layout.folders)
        self._disk_space.sweep_soon()

    def release_in_workspace(self, jobs: Sequence[Job]) -> None:
        is_stuck, workspaces = False, set()
        for job in jobs:
            progress = BatchProgress.of(job)
            if progress.has_folder and not progress.unfetched:
                with self._context.workspace(job.spec.workspace) as store, store.lock:
                    store.index.set_note(publication_note(job.id), "")
                    is_stuck |= not StagingFolder(job.spec.workspace, job.id).remove()
                workspaces.add(job.spec.workspace)
        for workspace in workspaces:
            with self._context.workspace(workspace) as store, store.lock:
                store.index.forget_files_before(self._oldest_generation(workspace, store.index.generation))
        if is_stuck:
            raise TransientError("A job's staging folder in the workspace cannot be removed yet.")

    def _oldest_generation(self, workspace: str, current: int) -> int:
        """A job that has none yet may be in the middle of its stage-in."""
        live = (job for job in self._context.live_jobs() if job.spec.workspace == workspace)
        return min((JobProgress.field_of(job, "generation", int) or 0 for job in live), default=current)

    def _cancel(self, jobs: Sequence[Job]) -> None:
        withdraw(self._cluster, jobs, cancel=True)
        own = [progress for progress in map(BatchProgress.of, jobs) if not progress.packed]
        client, scheduler = self._cluster.client, self._cluster.scheduler
        for cluster_name in {progress.cluster for progress in own}:
            tasks = {(progress.token, progress.task) for progress in own}
            complaint = client.cancel(
                JobAddress(cluster_name, entry.token, scheduler.task_id(entry.batch_id, entry.task))
                for entry in client.queue(cluster_name, {}).entries
                if (entry.token, entry.task) in tasks
                and (entry.phase is not Phase.ENDED or entry.stays_listed)
            )
            if complaint:
                raise TransientError(f"A job that has failed cannot be cancelled yet: {complaint}")


def fate(state: State, progress: BatchProgress) -> str:
    """Of the job's folder on the cluster. A failed job's is there for people to look at, until it expires."""
    if progress.unfetched:
        return "keep"
    if progress.has_earlier_tries or (progress.last_try or 0) > progress.first_try:
        return "expire"
    never_ran = not progress.token or (state is State.STOPPED and progress.has_started is False)
    return "trash" if state is State.FINISHED or never_ran else "expire"
