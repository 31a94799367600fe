"""Looks at jobs with no controller, for `status`, `logs -f` and `peek`. It changes nothing."""

import base64
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from job_controller.backend import BackendContext, ControllerError, Job
from job_controller.set_up import Inspector, Peeker, Sighting, WrittenFile, WrittenFiles
from job_controller.staging import BadManifest
from job_controller_agent.files.receipts import IncompleteReceipt
from job_controller_agent.login.jobs import WantedEnd, list_signals, read_ends
from job_controller_agent.login.peeking import list_written, read_written
from job_controller_batch.cluster import Cluster
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Phase, Scheduler
from job_controller_batch.staging.receipts import Receipt, parse_receipt
from job_controller_batch.steps.queue_watch import Snapshot
from job_controller_batch.steps.signals import Signals, SignalWatch, since_try, take_in
from job_controller_batch.steps.status import WAITING_IN_ALLOCATION
from job_controller_batch.steps.verdicts import cause_of_failure


class BatchInspector(Inspector, Peeker):
    context: BackendContext
    _cluster: Cluster
    _signals: SignalWatch | None = None
    _next_question = 0.0

    def has_ended(self, job: Job, folder: Path) -> bool:
        cluster = self._cluster
        self._signals = self._signals or SignalWatch(cluster, lambda: None, self.context.closing)
        progress = BatchProgress.of(job)
        signals = since_try(progress.first_try, self._signals.current().get(job.id))
        if signals and signals.outcome == "done":
            return True
        # A job that the scheduler killed may have said nothing.
        if time.monotonic() < self._next_question:
            return False
        self._next_question = time.monotonic() + cluster.settings.poll_interval
        submission = (progress.token or "", progress.allocation or "")
        if signals and signals.token:
            submission = (signals.token, "")
        listing = cluster.client.queue(progress.cluster, dict([submission]))
        task = None if progress.packed else progress.task
        entries = [e for e in listing.entries if e.token == submission[0] and task in (None, e.task)]
        return not listing.unread_line(*submission) and all(entry.phase is Phase.ENDED for entry in entries)

    def written_files(self, job: Job, paths: Sequence[bytes]) -> WrittenFiles:
        cluster = self._cluster
        if cluster.settings.is_carried:
            gap = f"With no shared disk, {cluster.scheduler.name} gives a step's files only when it ends."
            return WrittenFiles(b"", [], [gap])
        folder, first_try = cluster.layout.folder_of(job), BatchProgress.of(job).first_try
        may_overlay = cluster.settings.isolation == "overlay"
        return cluster.call(
            list_written, folder, first_try, os.fsencode(job.spec.workspace), paths, may_overlay
        )

    def read_written(self, root: bytes, file: WrittenFile, offset: int, length: int) -> bytes:
        return base64.b64decode(self._cluster.call(read_written, root, file, offset, length))

    def inspect(self, jobs: Sequence[Job], folder: Path) -> Mapping[str, Sighting]:
        cluster = self._cluster
        layout = cluster.locate().layout
        progress = {job.id: BatchProgress.of(job) for job in jobs}
        queue, heard = Snapshot(), dict[str, Signals]()
        # The queue first: a job that leaves it meanwhile has then left its signal.
        for name in {each.cluster for each in progress.values() if each.token}:
            own = [each for each in progress.values() if each.token and each.cluster == name]
            _ask_scheduler(cluster, name, own, queue)
        for name in cluster.call(list_signals, layout.signals):
            take_in(heard, name)
        signals = {key: since_try(each.first_try, heard.get(key)) for key, each in progress.items()}
        done = {
            job.id: WantedEnd(layout.folder_of(job), progress[job.id].first_try, said.try_number, "", False)
            for job in jobs
            if (said := signals[job.id]) and said.outcome == "done"
        }
        receipts = {}
        for key, end in zip(done, cluster.call(read_ends, list(done.values())) if done else [], strict=False):
            with suppress(IncompleteReceipt, BadManifest):  # then its outcome is not known
                receipts[key] = parse_receipt(end.receipt)
        return {
            key: _sighting(each, queue, signals[key], receipts.get(key), cluster.scheduler)
            for key, each in progress.items()
        }


def _sighting(
    progress: BatchProgress,
    queue: Snapshot,
    signals: Signals | None,
    receipt: Receipt | None,
    scheduler: Scheduler,
) -> Sighting:
    if not (progress.token or signals):
        return Sighting.unsubmitted()
    token, task = progress.token or "", signals.task if signals and progress.packed else progress.task
    entry = queue.entry(token, task) or queue.history.get((token, progress.backend_job_id or ""))
    if signals and signals.token not in ("", token):  # another allocation than the expected one has the step
        entry = queue.entry(signals.token, None)
    has_ended = entry is not None and entry.phase is Phase.ENDED
    words = f"{scheduler.name}: {entry.words}" if entry else ""
    if signals and signals.outcome == "done":
        if receipt is None:
            return Sighting("ended")
        state = entry.state if entry and has_ended and not progress.packed else None
        cause = cause_of_failure(receipt, scheduler.progress(end_state=state), scheduler)
        return Sighting("ended", cause, succeeded=not cause)
    if signals and signals.outcome == "withdrawn":
        return Sighting("ended", "It was cancelled before it started.")
    if entry is None:
        if signals and signals.outcome and token not in queue.unreadable:
            return Sighting("ended", "It was ended by a signal.")
        unlisted = f"{scheduler.queue_program} does not list the job, and it has left no word of its end."
        return Sighting("unknown", queue.unreadable.get(token, unlisted))
    if has_ended:
        return Sighting("ended", f"{words}.")
    if entry.phase is Phase.UNKNOWN:
        return Sighting("unknown", words)
    if entry.phase is Phase.WAITING:
        return Sighting("queued", words, estimated_start=entry.estimated_start)
    if progress.packed and signals is None:
        return Sighting("queued", WAITING_IN_ALLOCATION)
    return Sighting("running", "" if entry.phase is Phase.RUNNING else words)


def _ask_scheduler(cluster: Cluster, name: str, jobs: Sequence[BatchProgress], queue: Snapshot) -> None:
    client = cluster.client
    submissions = {each.token or "": each.allocation or "" for each in jobs}
    try:
        listing = client.queue(name, submissions)
    except ControllerError as error:  # the agents may still have told of their ends
        queue.unreadable |= dict.fromkeys(submissions, str(error))
        return
    for entry in listing.entries:
        queue.add(entry)
    for token, line in listing.unread_lines(submissions).items():
        queue.unreadable[token] = client.cannot_read(line)
    unlisted = (each for each in jobs if not queue.entry(each.token or "", each.task))
    if missing := {
        x.backend_job_id for x in unlisted if x.backend_job_id and x.token not in queue.unreadable
    }:
        queue.history |= client.ask(cluster.scheduler.history(name, sorted(missing)))
