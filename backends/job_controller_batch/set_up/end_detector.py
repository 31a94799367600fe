"""Whether a job has ended, for `logs -f`. The tracker will not do: it also cancels jobs and mends mirrors."""

import time
from pathlib import Path

from job_controller.backend import BackendContext, Job
from job_controller.set_up import EndDetector
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Phase
from job_controller_batch.steps.signals import SignalWatch


class BatchEndDetector(EndDetector):
    context: BackendContext
    _cluster: Cluster
    _signals: SignalWatch | None = None
    _next_question = 0.0

    def has_ended(self, job: Job, folder: Path) -> bool:
        cluster = self._cluster
        self._signals = self._signals or SignalWatch(cluster, lambda: None, self.context.closing)
        progress, signals = BatchProgress.of(job), self._signals.current().get(job.id)
        if signals and signals.outcome == "done" and signals.try_number >= progress.first_try:
            return True
        # A job that the scheduler killed may have said nothing.
        if time.monotonic() < self._next_question:
            return False
        self._next_question = time.monotonic() + cluster.settings.poll_interval
        submission = (progress.token or "", progress.allocation or "")
        if signals and signals.token and signals.try_number >= progress.first_try:
            submission = (signals.token, "")
        listing = cluster.client.queue(progress.cluster, dict([submission]))
        task = None if progress.packed else progress.task
        entries = [e for e in listing.entries if e.token == submission[0] and task in (None, e.task)]
        return not listing.unread_line(*submission) and all(entry.phase is Phase.ENDED for entry in entries)
