"""Looks at jobs with no controller, for `status`, `logs -f` and `peek`. It changes nothing."""

import base64
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from job_controller.backend import BackendContext, ControllerError, Job
from job_controller.set_up import Inspector, Peeker, Sighting, WrittenFile, WrittenFiles
from job_controller.staging import BadManifest
from job_controller_agent.files.receipts import IncompleteReceipt
from job_controller_agent.login.jobs import WantedEnd, list_signals, read_ends
from job_controller_agent.login.peeking import list_written, read_written
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import Layout
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Phase, QueueEntry, Scheduler
from job_controller_batch.staging.receipts import Receipt, parse_receipt
from job_controller_batch.steps.signals import Signals, SignalWatch, take_in
from job_controller_batch.steps.status import WAITING_IN_ALLOCATION, most_alive
from job_controller_batch.steps.verdicts import cause_of_failure


@dataclass
class Evidence:
    progress: BatchProgress
    by_token: Mapping[str, Sequence[QueueEntry]] = field(default_factory=dict)
    """The entries of all submissions, since another allocation than the expected one may have the step."""
    queue_problem: str = ""
    """Why the queue says nothing certain of it."""
    history: QueueEntry | None = None
    signals: Signals | None = None
    receipt: Receipt | None = None


class BatchInspector(Inspector, Peeker):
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
        evidence = {job.id: Evidence(BatchProgress.of(job)) for job in jobs}
        by_cluster = defaultdict(list)
        for each in evidence.values():
            if each.progress.token:
                by_cluster[each.progress.cluster].append(each)
        # The queue first: a job that leaves it meanwhile has then left its signal.
        for name, own in by_cluster.items():
            _ask_scheduler(cluster, name, own)
        _read_signals(cluster, layout, jobs, evidence)
        return {job_id: sighting(each, cluster.scheduler) for job_id, each in evidence.items()}


def sighting(evidence: Evidence, scheduler: Scheduler) -> Sighting:
    progress, signals = evidence.progress, evidence.signals
    if not (progress.token or signals):
        return Sighting.unsubmitted()
    task = signals.task if signals and progress.packed else progress.task
    listed = evidence.by_token.get(progress.token or "", ())
    entry = most_alive([each for each in listed if task in (None, each.task)]) or evidence.history
    if signals and signals.token not in ("", progress.token):
        entry = most_alive(evidence.by_token.get(signals.token, ()))
    has_ended = entry is not None and entry.phase is Phase.ENDED
    words = f"{scheduler.name}: {entry.words}" if entry else ""
    if signals and signals.outcome == "done":
        if evidence.receipt is None:
            return Sighting("ended")
        state = entry.state if entry and has_ended and not progress.packed else None
        cause = cause_of_failure(evidence.receipt, scheduler.progress(end_state=state), scheduler)
        return Sighting("ended", cause, succeeded=not cause)
    if signals and signals.outcome == "withdrawn":
        return Sighting("ended", "It was cancelled before it started.")
    if entry is None:
        if signals and signals.outcome and not evidence.queue_problem:
            return Sighting("ended", "It was ended by a signal.")
        unlisted = f"{scheduler.queue_program} does not list the job, and it has left no word of its end."
        return Sighting("unknown", evidence.queue_problem or unlisted)
    if has_ended:
        return Sighting("ended", f"{words}.")
    if entry.phase is Phase.UNKNOWN:
        return Sighting("unknown", words)
    if entry.phase is Phase.WAITING:
        return Sighting("queued", words, estimated_start=entry.estimated_start)
    if progress.packed and signals is None:
        return Sighting("queued", WAITING_IN_ALLOCATION)
    return Sighting("running", "" if entry.phase is Phase.RUNNING else words)


def _ask_scheduler(cluster: Cluster, name: str, jobs: Sequence[Evidence]) -> None:
    client = cluster.client
    submissions = {each.progress.token or "": each.progress.allocation or "" for each in jobs}
    try:
        listing = client.queue(name, submissions)
    except ControllerError as error:  # the agents may still have told of their ends
        for each in jobs:
            each.queue_problem = str(error)
        return
    by_token, unread = defaultdict(list), listing.unread_lines(submissions)
    for entry in listing.entries:
        by_token[entry.token].append(entry)
    missing = []
    for each in jobs:
        token, task = each.progress.token or "", each.progress.task
        each.by_token = by_token
        if token in unread:
            each.queue_problem = client.cannot_read(unread[token])
        elif each.progress.backend_job_id and not any(task in (None, e.task) for e in by_token[token]):
            missing.append((each.progress.backend_job_id, each))
    history = client.ask(cluster.scheduler.history(name, sorted(dict(missing)))) if missing else {}
    for task_id, each in missing:
        each.history = history.get((each.progress.token or "", task_id))


def _read_signals(
    cluster: Cluster, layout: Layout, jobs: Sequence[Job], evidence: Mapping[str, Evidence]
) -> None:
    known: dict[str, Signals] = {}
    for name in cluster.call(list_signals, layout.signals):
        take_in(known, name)
    done = {}
    for job in jobs:
        first_try = evidence[job.id].progress.first_try
        if (signals := known.get(job.id)) and signals.try_number >= first_try:
            evidence[job.id].signals = signals
            if signals.outcome == "done":
                done[job.id] = WantedEnd(layout.folder_of(job), first_try, signals.try_number, "", False)
    ends = cluster.call(read_ends, list(done.values())) if done else []
    for job_id, end in zip(done, ends, strict=False):
        with suppress(IncompleteReceipt, BadManifest):  # then its outcome is not known
            evidence[job_id].receipt = parse_receipt(end.receipt)
