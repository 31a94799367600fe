"""Whether a job has ended, for `logs -f`. The tracker will not do: it also cancels jobs and mends mirrors."""

import time
from pathlib import Path

from job_controller.backend import Job
from job_controller.set_up import Lookout
from job_controller_slurm import retries, slurm, slurm_syntax
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.set_up.calls import call


class SlurmLookout(Lookout):
    _cluster: Cluster
    _next_question = 0.0

    def has_ended(self, job: Job, folder: Path) -> bool:
        cluster = self._cluster
        mark = f"{cluster.layout.folder_of(job)}/complete-{retries.first_try(job)}"
        if call(cluster, "look at the job", "those_that_exist", mark):
            return True
        # A job that Slurm killed leaves no mark.
        if time.monotonic() < self._next_question:
            return False
        self._next_question = time.monotonic() + cluster.settings.poll_interval
        task = None if job.details.get("packed") else job.details.get("task")
        return all(
            slurm_syntax.is_final(row.state)
            for row in slurm.queue(cluster, job.details.get("cluster", ""))
            if row.token == job.details.get("token") and task in (None, row.task)
        )
