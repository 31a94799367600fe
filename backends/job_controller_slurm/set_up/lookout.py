"""Whether a job has ended, for `logs -f`. The tracker will not do: it also cancels jobs and mends mirrors."""

import time
from pathlib import Path

from job_controller.backend import BackendContext, Job
from job_controller.set_up import Lookout
from job_controller_slurm import retries, slurm, slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.signals import SignalWatch


class SlurmLookout(Lookout):
    context: BackendContext
    _cluster: Cluster
    _signals: SignalWatch | None = None
    _next_question = 0.0

    def has_ended(self, job: Job, folder: Path) -> bool:
        cluster = self._cluster
        self._signals = self._signals or SignalWatch(cluster, lambda: None, self.context.closing)
        said = self._signals.current().get(job.id)
        if said and said.outcome == "done" and said.try_number >= retries.first_try(job):
            return True
        # A job that Slurm killed may have said nothing.
        if time.monotonic() < self._next_question:
            return False
        self._next_question = time.monotonic() + cluster.settings.poll_interval
        task = None if job.details.get("packed") else job.details.get("task")
        return all(
            slurm_syntax.is_final(row.state)
            for row in slurm.queue(cluster, job.details.get("cluster", ""))
            if row.token == job.details.get("token") and task in (None, row.task)
        )
