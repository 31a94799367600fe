"""Takes ended steps through stage-out, publishing and promotion, and gives each its verdict."""

import json
import os
from collections.abc import Collection, Iterator, Sequence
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
from job_controller.staging import (
    FILE,
    FOLDER,
    Publication,
    Published,
    folders_above,
    plan_from_json,
    plan_to_json,
)
from job_controller.toolkit import move_log, sync_paths
from job_controller.workspace.left_results.placeholders import Placeholder, is_marked, placing
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.progress import BatchProgress, shape_of, token_of
from job_controller_batch.staging import carried_files
from job_controller_batch.staging.fetcher import Fetcher
from job_controller_batch.staging.lost_attributes import hard_links
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.staging.mirror_plan import Source
from job_controller_batch.staging.receipts import Receipt
from job_controller_batch.staging.retrieval import Retrieval
from job_controller_batch.steps import retries
from job_controller_batch.steps.causes import cause_of_failure
from job_controller_batch.steps.claims import withdraw
from job_controller_batch.steps.verdicts import Results, verdict


def publication_note(job_id: str) -> str:
    """The name, in the index, of all that a restart needs to complete the job's publication."""
    return f"publication {job_id}"


class Collector:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._scheduler = cluster.scheduler
        self._output_key = f"{self._scheduler.field_prefix}output"
        self._context = context
        self._fetcher = Fetcher(cluster, context)
        self._retrievals: dict[str, Retrieval] = {}

    def collect(self, mirror: Mirror, jobs: Sequence[Job]) -> Iterator[Report]:
        never_submitted = {job.id for job in jobs if not (token_of(job) or shape_of(job))}
        yield from (Report(job_id, Event.FAILED, CANCELLED) for job_id in never_submitted)
        jobs = [job for job in jobs if job.id not in never_submitted]
        try:
            unstarted = self._withdraw_unstarted(jobs)
            yield from unstarted.values()
            retrievals = [self._retrieval(mirror, job) for job in jobs if job.id not in unstarted]
            if self._settings.is_carried:
                carried_files.unpack(
                    self._cluster, [retrieval for retrieval in retrievals if not retrieval.is_whole]
                )
            self._fetcher.advance(mirror, [retrieval for retrieval in retrievals if not retrieval.is_whole])
        except LoginRefused as error:
            raise TransientError(str(error)) from error

        log_notes = {retrieval.job.id: self._keep_log(retrieval) for retrieval in retrievals}
        whole = [retrieval for retrieval in retrievals if retrieval.is_whole]
        # Before any rename, or a power cut could leave an empty file in the place of a good one.
        _sync(mirror, whole, {path for retrieval in whole for path in _staged_paths(retrieval)})
        # One hold of the lock, or a stage-in would find the published files and upload them.
        with mirror.lock:
            with mirror.store.lock, placing(mirror.workspace):
                outcomes = {r.job.id: self._retry(r) or self._publish(mirror, r) for r in whole if r.is_whole}
            published = {job_id: each for job_id, each in outcomes.items() if isinstance(each, Published)}
            unsynced = {path for each in published.values() for path in each.unsynced}
            _sync(mirror, [retrieval for retrieval in whole if retrieval.job.id in published], unsynced)

            reports = []
            sources: dict[bytes, Source] = {}
            with mirror.store.lock:
                for retrieval in retrievals:
                    report = self._conclude(mirror, retrieval, outcomes.get(retrieval.job.id))
                    reports.append(replace(report, notes=[*log_notes[report.job_id], *report.notes]))
                    if report.job_id in published:
                        sources.update(self._sources(retrieval, published[report.job_id], report))
            try:
                # Only stage-ins and these jobs' clean-up need to wait for the promotion, and they do.
                self._context.record(reports)
            finally:
                if changed := {path for each in published.values() for path in each.versions}:
                    mirror.promote(changed, sources)
        for report in reports:
            if report.event is not Event.WAITING:
                del self._retrievals[report.job_id]

    def _withdraw_unstarted(self, jobs: Sequence[Job]) -> dict[str, Report]:
        """Reports for packed or cancelled steps that have not started, and cannot start any more."""
        unstarted = [
            job
            for job in jobs
            if not (progress := BatchProgress.of(job)).has_started
            and (progress.packed or job.state is State.SALVAGING)
        ]
        withdrawn = withdraw(self._cluster, unstarted, cancel=False)
        return {job.id: self._after_no_start(job) for job in unstarted if job.id in withdrawn}

    def _after_no_start(self, job: Job) -> Report:
        if job.state is State.SALVAGING:
            return Report(job.id, Event.FAILED, CANCELLED)
        if change := retries.after_no_start(self._settings, self._scheduler.progress.of(job)):
            return Report(job.id, Event.RETRY, progress=change)
        return Report(job.id, Event.FAILED, self._cause(job, Receipt(salvaged=True)))

    def _retry(self, retrieval: Retrieval) -> Report | None:
        job, receipt = self._context.job(retrieval.job.id), retrieval.receipt
        if not (receipt and retrieval.is_whole and job.state is State.COLLECTING):
            return None
        if receipt.lacks_secrets:
            retrieval.folder.remove()
            note = f"{self._scheduler.name} restarted the job, so it was submitted again with its secrets."
            again = retries.next_attempt(self._scheduler.progress.of(job))
            return Report(job.id, Event.RETRY, notes=[note], progress=again)
        cause = self._cause(job, receipt)
        change = retries.after_failure(self._settings, job.spec, self._scheduler.progress.of(job), receipt)
        if not (cause and change):
            return None
        log = self._context.log_path(job.id)
        note = f"Try {change.retries} failed, and its files were dropped. {cause}"
        if log.exists():
            note += f" Its output is kept as {log.replace(log.with_suffix(f'.try-{change.retries}.log'))}."
        units = {"memory": "MiB", "time": "minutes"}
        note += "".join(f" Next {name}: {amount} {units[name]}." for name, amount in change.raised.items())
        retrieval.folder.remove()
        return Report(job.id, Event.RETRY, notes=[note], progress=change)

    def _cause(self, job: Job, receipt: Receipt) -> str:
        return cause_of_failure(receipt, self._scheduler.progress.of(job), self._scheduler)

    def _retrieval(self, mirror: Mirror, job: Job) -> Retrieval:
        if job.id not in self._retrievals:
            retrieval = self._retrievals[job.id] = Retrieval(job)
            if stored := mirror.store.index.note(publication_note(job.id)):
                begun = json.loads(stored)
                retrieval.try_number, retrieval.scheduler_output = begun["try"], begun[self._output_key]
                retrieval.take_receipt(begun["receipt"].encode("latin-1"), begun["only_workdir"])
                left = begun.get("left", {})
                retrieval.leave({os.fsencode(path): Placeholder(*each) for path, each in left.items()})
                retrieval.notes, retrieval.is_whole = begun.get("notes", []), True
        return self._retrievals[job.id]

    def _keep_log(self, retrieval: Retrieval) -> list[str]:
        """Returns notes. A log that cannot be stored is no reason to hold back the results."""
        log = retrieval.folder.fetched(retrieval.try_number) / "log"
        if (retrieval.is_whole or retrieval.failure) and log.is_file() and not log.is_symlink():
            try:
                move_log(log, self._context.log_path(retrieval.job.id))
            except OSError as error:
                return [f"The output is lost, as state_dir did not take it: {error.strerror}."]
        return []

    def _conclude(self, mirror: Mirror, retrieval: Retrieval, outcome: Report | Published | None) -> Report:
        if isinstance(outcome, Report):
            return outcome
        if outcome and retrieval.is_whole:
            retrieval.folder.remove()
            if retrieval.receipt and retrieval.receipt.late:
                mirror.distrust(retrieval.receipt.late)
            return self._verdict(retrieval, outcome)
        if retrieval.failure:
            return self._unfetched(mirror, retrieval)
        return Report(retrieval.job.id, Event.WAITING, _waiting(retrieval))

    def _publish(self, mirror: Mirror, retrieval: Retrieval) -> Published | None:
        job, folder = retrieval.job, retrieval.folder
        publication = Publication(
            workspace=mirror.workspace,
            index=mirror.store.index,
            manifest=retrieval.manifest,
            staged=retrieval.out,
            kept=folder.kept,
            writer=f"the step {job.label!r} (job {job.id})",
            job_id=job.id,
            command=job.spec.command,
            other_spellings=retrieval.other_spellings,
            bases=retrieval.receipt.bases if retrieval.receipt else {},
        )
        try:
            folder.make(retrieval.try_number)
            if stored := mirror.store.index.note(publication_note(job.id)):
                plan = plan_from_json(json.loads(stored)["plan"])
            else:
                plan = publication.plan(job.progress.generation or 0, self._settings.disposable)
                begun = {
                    "try": retrieval.try_number,
                    self._output_key: retrieval.scheduler_output,
                    "receipt": retrieval.receipt_data.decode("latin-1"),
                    "only_workdir": self._settings.stage_out == "workdir",
                    "notes": retrieval.notes,
                    "left": {os.fsdecode(path): each for path, each in retrieval.left.items()},
                    "plan": plan_to_json(plan),
                }
                mirror.store.index.set_note(publication_note(job.id), json.dumps(begun))
            if plan.append or (retrieval.receipt and retrieval.receipt.bases.keys() & plan.place.keys()):
                mirror.store.index.sync()  # planned anew after a power cut, a tail would be added twice
            self._fetcher.end_sharing(retrieval)
            return publication.carry_out(plan)
        except OSError as error:
            place = os.fsdecode(error.filename or "")
            retrieval.failure = (
                f"Cannot publish the results in {mirror.workspace}: {error.strerror}: {place}."
            )
            return None

    def _sources(self, retrieval: Retrieval, published: Published, report: Report) -> dict[bytes, Source]:
        if (
            report.event is Event.FAILED
            and retrieval.receipt
            and "remote_root" in retrieval.receipt.full_disks
        ):
            # In the mirror, its files would keep the disk full. A stage-in uploads those that the user keeps.
            return {}
        out = self._cluster.layout.out(retrieval.job, retrieval.try_number)
        # A failed job's folder is kept for people to look at.
        stays = report.event is not Event.SUCCEEDED
        # In the workspace these are files of their own, so they are copied into the mirror.
        linked = hard_links(retrieval.receipt) if retrieval.receipt else set()
        return {
            path: Source(out, version, retrieval.manifest.written[path].sha256 or "", stays or path in linked)
            for path, version in published.versions.items()
            if version
            and version.kind != FOLDER
            and path not in retrieval.moved
            and path not in retrieval.left
            and path not in published.merged
        }

    def _verdict(self, retrieval: Retrieval, published: Published) -> Report:
        job, receipt = self._context.job(retrieval.job.id), retrieval.receipt
        assert receipt is not None
        is_read_only = receipt.isolation == "readonly"
        results = Results(
            receipt=receipt,
            published=published,
            kept=retrieval.folder.kept,
            withheld=retrieval.withheld,
            left_bytes=sum(each.size for each in retrieval.left.values()),
            has_left_results=is_marked(job.spec.workspace),
            notes=retrieval.notes,
            scheduler_output=retrieval.scheduler_output,
            met_read_only_disk=is_read_only and self._log_mentions(job, b"Read-only file system"),
        )
        return verdict(job, results, self._settings)

    def _log_mentions(self, job: Job, text: bytes) -> bool:
        path = self._context.log_path(job.id)
        if not path.exists():
            return False
        with path.open("rb") as log:
            return text in log.read(1 << 20)

    def _unfetched(self, mirror: Mirror, retrieval: Retrieval) -> Report:
        job = retrieval.job
        if not mirror.store.index.note(publication_note(job.id)):
            retrieval.folder.remove()
        own_cause = self._cause(job, retrieval.receipt) if retrieval.receipt else ""
        folder = self._cluster.layout.job(mirror.key, job.id)
        reason = (
            f"{own_cause} {retrieval.failure} The step's files stay in {folder} "
            f"on {self._settings.machine}; `job-controller fetch {job.id}` tries again."
        )
        return Report(job.id, Event.FAILED, reason.strip(), progress=JobProgress(unfetched=True))


def _staged_paths(retrieval: Retrieval) -> set[bytes]:
    """The fetched files and the folders that lead to them, from the workspace down."""
    out = os.fsencode(retrieval.out.relative_to(retrieval.job.spec.workspace))
    kinds = {out + b"/" + path: retrieval.manifest.written[path].kind for path in retrieval.manifest.files}
    files = {path for path, kind in kinds.items() if kind == FILE}
    return {b"", *folders_above(kinds), *files} if kinds else set()


def _sync(mirror: Mirror, retrievals: Sequence[Retrieval], paths: Collection[bytes]) -> None:
    """Once for the batch, with the index. If that fails so do the jobs, and the cluster keeps their files."""
    try:
        if paths:
            sync_paths(mirror.workspace, paths)
            mirror.store.index.sync()
    except OSError as error:
        for retrieval in retrievals:
            retrieval.is_whole = False
            retrieval.failure = (
                f"Cannot get the results onto the disk of {mirror.workspace}: {error.strerror}."
            )


def _waiting(retrieval: Retrieval) -> str:
    return f"Waiting for {retrieval.waiting_for} to arrive whole." if retrieval.waiting_for else ""
