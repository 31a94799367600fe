"""Has ended steps' results fetched and published, and gives each step its verdict or another try."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from job_controller.backend import (
    CANCELLED,
    BackendContext,
    Event,
    Job,
    JobProgress,
    Report,
    State,
    TransientError,
)
from job_controller.staging import Observation, Published
from job_controller.toolkit import move_log
from job_controller.workspace.left_results.placeholders import is_marked
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.progress import BatchProgress, shape_of, token_of
from job_controller_batch.staging.fetcher import Fetcher
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.staging.publisher import Publisher, publication_note
from job_controller_batch.staging.receipts import Receipt
from job_controller_batch.staging.retrieval import Retrieval
from job_controller_batch.steps import carrying, retries
from job_controller_batch.steps.claims import withdraw
from job_controller_batch.steps.verdicts import cause_of_failure, verdict


class Collector:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._scheduler = cluster.scheduler
        self._context = context
        self._fetcher = Fetcher(cluster, context)
        self._publisher = Publisher(cluster, self._fetcher)
        self._retrievals: dict[str, Retrieval] = {}

    def collect(self, mirror: Mirror, jobs: Sequence[Job]) -> Iterator[Report]:
        try:
            unstarted = self._unstarted(jobs)
            yield from unstarted.values()
            retrievals = self._fetch(mirror, [job for job in jobs if job.id not in unstarted])
            earlier = {r.job.id: self._fetcher.fetch_earlier_tries(mirror, r) for r in retrievals}
        except LoginRefused as error:
            raise TransientError(str(error)) from error
        log_notes = {r.job.id: earlier[r.job.id] + self._keep_log(r) for r in retrievals}
        with mirror.store.lock:
            retried = {r.job.id: report for r in retrievals if (report := self._retry(r))}
        whole = [r for r in retrievals if r.is_whole and r.job.id not in retried]
        self._publisher.sync_fetched(mirror, whole)
        # One hold of the lock, or a stage-in would find the published files and upload them.
        with mirror.lock:
            published = self._publisher.publish(mirror, whole)
            reports = [
                retried.get(r.job.id) or self._conclude(mirror, r, published.get(r.job.id))
                for r in retrievals
            ]
            try:
                # Recorded and not returned, so that nobody waits for the promotion who does not need it.
                self._context.record([replace(x, notes=[*log_notes[x.job_id], *x.notes]) for x in reports])
            finally:
                succeeded = {report.job_id for report in reports if report.event is Event.SUCCEEDED}
                self._publisher.promote(mirror, whole, published, succeeded)
        for report in reports:
            if report.event is not Event.WAITING:
                del self._retrievals[report.job_id]

    def _fetch(self, mirror: Mirror, jobs: Sequence[Job]) -> list[Retrieval]:
        for job in jobs:
            if job.id not in self._retrievals:
                self._retrievals[job.id] = self._publisher.retrieval(mirror, job)
            self._retrievals[job.id].job = job  # the scheduler's last word may have come since
        retrievals = [self._retrievals[job.id] for job in jobs]
        lacking = [retrieval for retrieval in retrievals if not retrieval.is_whole]
        if self._settings.is_carried:
            carrying.unpack(self._cluster, lacking)
        self._fetcher.advance(mirror, lacking, stays=self._continuation)
        return retrievals

    def _unstarted(self, jobs: Sequence[Job]) -> dict[str, Report]:
        """Reports for packed or cancelled steps that have not started, and cannot start any more."""
        # One that is cancelled between two tries has the results of the first.
        jobs = [job for job in jobs if BatchProgress.of(job).continued_try is None]
        never_submitted = {job.id for job in jobs if not (token_of(job) or shape_of(job))}
        unstarted = [
            job
            for job in jobs
            if job.id not in never_submitted
            and not (progress := BatchProgress.of(job)).has_started
            and (progress.packed or job.state is State.SALVAGING)
        ]
        withdrawn = withdraw(self._cluster, unstarted, cancel=False)
        reports = {job_id: Report(job_id, Event.FAILED, CANCELLED) for job_id in never_submitted}
        return reports | {job.id: self._after_no_start(job) for job in unstarted if job.id in withdrawn}

    def _after_no_start(self, job: Job) -> Report:
        if job.state is State.SALVAGING:
            return Report(job.id, Event.FAILED, CANCELLED)
        if change := retries.after_no_start(self._settings, self._scheduler.progress.of(job)):
            return Report(job.id, Event.RETRY, progress=change)
        return Report(job.id, Event.FAILED, self._cause(job, Receipt(salvaged=True)))

    def _continuation(self, retrieval: Retrieval) -> Report | None:
        """For a step that is to go on from its files, which stay on the cluster."""
        job, receipt = self._context.job(retrieval.job.id), retrieval.receipt
        if not (receipt and job.spec.options.get("continue_from") and job.state is State.COLLECTING):
            return None
        failed = retries.FailedTry(self._settings, job.spec, self._scheduler.progress.of(job), receipt)
        if not (self._cause(job, receipt) and (change := failed.next_try())):
            return None
        if failed.saved:
            change = change.model_copy(update={"continued_try": retrieval.try_number})
        why = failed.cause.name.lower().replace("_", " ")
        note = f"Submission {change.attempt} has ended ({why}), and the step is submitted again to continue."
        return Report(job.id, Event.RETRY, notes=[note + _raised(change)], progress=change)

    def _retry(self, retrieval: Retrieval) -> Report | None:
        if not retrieval.is_whole:
            return self._continuation(retrieval)
        job, receipt = self._context.job(retrieval.job.id), retrieval.receipt
        if not (receipt and job.state is State.COLLECTING):
            return None
        fetched = {"has_earlier_tries": True, "fetched_tries": retrieval.try_number + 1}
        if receipt.lacks_secrets:
            retrieval.folder.remove()
            note = f"{self._scheduler.name} restarted the job, so it was submitted again with its secrets."
            again = retries.next_attempt(self._scheduler.progress.of(job))
            again = again.model_copy(update=fetched)
            return Report(job.id, Event.RETRY, notes=[note], progress=again)
        failed = retries.FailedTry(self._settings, job.spec, self._scheduler.progress.of(job), receipt)
        if not ((cause := self._cause(job, receipt)) and (change := failed.next_try())):
            return None
        change, log = change.model_copy(update=fetched), self._context.log_path(job.id)
        note = f"Try {change.retries} failed. {cause}"
        if retrieval.manifest.files:
            note += (
                f" Its files are kept in {retrieval.folder.set_aside(retrieval.try_number, change.retries)}."
            )
        if log.exists():
            note += f" Its output is kept as {log.replace(log.with_suffix(f'.try-{change.retries}.log'))}."
        retrieval.folder.remove()
        return Report(job.id, Event.RETRY, notes=[note + _raised(change)], progress=change)

    def _cause(self, job: Job, receipt: Receipt) -> str:
        return cause_of_failure(receipt, self._scheduler.progress.of(job), self._scheduler)

    def _keep_log(self, retrieval: Retrieval) -> list[str]:
        """Returns notes. A log that cannot be stored is no reason to hold back the results."""
        log = retrieval.folder.fetched(retrieval.try_number) / "log"
        if (retrieval.is_whole or retrieval.failure) and log.is_file() and not log.is_symlink():
            try:
                move_log(log, self._context.log_path(retrieval.job.id))
            except OSError as error:
                return [f"The output is lost, as state_dir did not take it: {error.strerror}."]
        return []

    def _conclude(self, mirror: Mirror, retrieval: Retrieval, published: Published | None) -> Report:
        if published and retrieval.is_whole:
            with mirror.store.lock:
                retrieval.folder.remove()
                if retrieval.receipt and retrieval.receipt.late:
                    mirror.distrust(retrieval.receipt.late)
            return self._verdict(retrieval, published)
        if retrieval.failure:
            return self._unfetched(mirror, retrieval)
        reason = f"Waiting for {retrieval.waiting_for} to arrive whole." if retrieval.waiting_for else ""
        return Report(retrieval.job.id, Event.WAITING, reason)

    def _verdict(self, retrieval: Retrieval, published: Published) -> Report:
        job, receipt = self._context.job(retrieval.job.id), retrieval.receipt
        assert receipt is not None
        if (reads := receipt.reads) and job.spec.umask is not None:  # no client of the API resumes
            opened = {os.fsdecode(path): (each.size, each.mtime_ns) for path, each in reads.found.items()}
            goes_on = retrieval.try_number and job.spec.options.get("continue_from")
            gap = "it went on from an earlier try" if goes_on else reads.unobserved
            seen = Observation(opened, list(map(os.fsdecode, reads.listed)), gap)
            seen.store(self._context.log_path(job.id))
        if receipt.late and is_marked(job.spec.workspace):
            cure = "If the site has purged a result that was left there, `run --resume` makes it again."
            retrieval = replace(retrieval, notes=[*retrieval.notes, cure])
        is_refused = False
        if receipt.isolation == "readonly":
            with suppress(FileNotFoundError), self._context.log_path(job.id).open("rb") as log:
                is_refused = b"Read-only file system" in log.read(1 << 20)
        return verdict(job, retrieval, published, self._settings, met_read_only_disk=is_refused)

    def _unfetched(self, mirror: Mirror, retrieval: Retrieval) -> Report:
        job = retrieval.job
        with mirror.store.lock:
            if not mirror.store.index.note(publication_note(job.id)):
                retrieval.folder.remove()
        own_cause = self._cause(job, retrieval.receipt) if retrieval.receipt else ""
        folder = self._cluster.layout.job(mirror.key, job.id)
        reason = (
            f"{own_cause} {retrieval.failure} The step's files stay in {folder} "
            f"on {self._settings.machine}; `job-controller fetch {job.id}` tries again."
        )
        return Report(job.id, Event.FAILED, reason.strip(), progress=JobProgress(unfetched=True))


def _raised(change: BatchProgress) -> str:
    units = {"memory": "MiB", "time": "minutes"}
    return "".join(f" Next {name}: {amount} {units[name]}." for name, amount in change.raised.items())
