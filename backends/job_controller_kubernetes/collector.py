"""Completes an ended job's log and gives its verdict. Its results are in the workspace already."""

import time
from collections.abc import Callable
from pathlib import Path

from job_controller.backend import CANCELLED, ControllerError, Event, Job, Report, State, TransientError
from job_controller.toolkit import PREFIX, read_part
from job_controller_kubernetes.api import PODS, Api
from job_controller_kubernetes.log_copies import LogCopies
from job_controller_kubernetes.progress import PodProgress
from job_controller_kubernetes.start_ticket import StartTicket
from job_controller_kubernetes.watch import PodWatch

LOG_PATIENCE_SECONDS = 60

# As scripts/step.sh prints and exits.
_REFUSAL = f"{PREFIX}The step did not start.".encode()
_REFUSAL_CODE = 125


class Collector:
    def __init__(self, api: Api, watch: PodWatch, copies: LogCopies, log_path: Callable[[str], Path]) -> None:
        self._api = api
        self._watch = watch
        self._copies = copies
        self._log_path = log_path
        self._failing_since: dict[str, float] = {}

    def collect(self, job: Job) -> Report:
        StartTicket(job).withdraw()
        self._copies.stop_following(job.id)
        notes = []
        progress = PodProgress.of(job)
        try:
            if progress.pod and progress.failed_helper:
                notes = self._last_words(progress.pod, progress.failed_helper)
            elif progress.pod and not self._copies.update(job.id, progress.pod, wait=2):
                return Report(job.id, Event.WAITING, "The output is still being copied.")
        except ControllerError as error:
            if isinstance(error, TransientError) and self._is_worth_waiting(job):
                return Report(job.id, Event.WAITING, str(error))
            notes = [f"The end of the output may be missing. {error}"]
        self._failing_since.pop(job.id, None)
        if job.state is State.SALVAGING:
            return Report(job.id, Event.FAILED, CANCELLED)
        if failure := self._refusal(job) or progress.failure:
            return Report(job.id, Event.FAILED, failure, notes=notes)
        return Report(job.id, Event.SUCCEEDED, notes=notes)

    def _is_worth_waiting(self, job: Job) -> bool:
        """An API server is waited for without limit, a node that does not serve the log is not."""
        self._watch.require()
        now = time.monotonic()
        return now - self._failing_since.setdefault(job.id, now) < LOG_PATIENCE_SECONDS

    def _last_words(self, pod: str, helper: str) -> list[str]:
        chunks = self._api.stream(f"{PODS}/{pod}/log", container=helper, tailLines="20", limitBytes="8192")
        return [f"{helper}: {line}" for line in b"".join(chunks).decode(errors="replace").splitlines()]

    def _refusal(self, job: Job) -> str:
        if job.progress.exit_code != _REFUSAL_CODE:
            return ""
        lines = read_part(self._log_path(job.id), 0, 64 * 1024).data.splitlines()
        refusal = next((line for line in lines if line.startswith(_REFUSAL)), b"")
        return refusal.decode(errors="replace").removeprefix(PREFIX)
