"""Takes ended steps through stage-out, publishing and promotion, and gives each its verdict."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from job_controller.backend import CANCELLED, BackendContext, Event, Job, Report, State, TransientError
from job_controller.staging import FOLDER, Publication, Published, plan_from_json, plan_to_json, show_some
from job_controller_slurm import retries
from job_controller_slurm.causes import cause_of_failure
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.fetcher import Ending, Fetcher
from job_controller_slurm.layout import try_folder
from job_controller_slurm.mirror import Mirror
from job_controller_slurm.mirror_plan import Source
from job_controller_slurm.receipts import Receipt
from job_controller_slurm.remote.transport import LoginRefused

CLASHES_SHOWN = 50


def publication_note(job_id: str) -> str:
    """The name, in the index, of all that a restart needs to complete the job's publication."""
    return f"publication {job_id}"


def withdraw(cluster: Cluster, jobs: Sequence[Job], *, cancel: bool) -> set[str]:
    """Claim the jobs as a wrapper would. Returns those that no wrapper had claimed first."""
    if not jobs:
        return set()
    layout = cluster.layout
    words = [word for job in jobs for word in (layout.folder_of(job), str(retries.first_try(job)))]
    answer = cluster.shell.call("withdraw jobs", "withdraw", layout.signals, "cancel" * cancel, *words)
    return set(answer.decode(errors="replace").split())


class Collector:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._context = context
        self._fetcher = Fetcher(cluster, context)
        self._endings: dict[str, Ending] = {}

    def collect(self, mirror: Mirror, jobs: Sequence[Job]) -> Iterator[Report]:
        yield from (Report(job.id, Event.FAILED, CANCELLED) for job in jobs if not job.details.get("token"))
        try:
            unstarted = self._withdraw_unstarted(jobs)
            yield from unstarted.values()
            endings = [
                self._ending(mirror, j) for j in jobs if j.details.get("token") and j.id not in unstarted
            ]
            self._fetcher.advance(mirror, [ending for ending in endings if not ending.is_whole])
        except LoginRefused as error:
            raise TransientError(str(error)) from error

        reports = []
        changed: set[bytes] = set()
        sources: dict[bytes, Source] = {}
        for ending in endings:
            self._keep_log(ending)
        # One hold of the lock, or a stage-in would find the published files and upload them.
        with mirror.lock:
            with mirror.store.lock:
                for ending in endings:
                    if retry := self._retry(ending):
                        reports.append(retry)
                    elif ending.is_whole and (published := self._publish(mirror, ending)):
                        reports.append(self._verdict(ending, published))
                        changed.update(published.versions)
                        sources.update(self._sources(mirror, ending, published, reports[-1]))
                        if ending.receipt and ending.receipt.late:
                            mirror.distrust(ending.receipt.late)
                    elif ending.failure:
                        reports.append(self._unfetched(mirror, ending))
                    else:
                        reports.append(Report(ending.job.id, Event.WAITING, _waiting(ending)))
            try:
                # Only stage-ins and these jobs' clean-up need to wait for the promotion, and they do.
                self._context.record(reports)
            finally:
                if changed:
                    mirror.promote(changed, sources)
        for report in reports:
            if report.event is not Event.WAITING:
                del self._endings[report.job_id]

    def _withdraw_unstarted(self, jobs: Sequence[Job]) -> dict[str, Report]:
        """Reports for packed or cancelled steps that have not started, and cannot start any more."""
        jobs = [job for job in jobs if job.details.get("token") and not job.details.get("has_started")]
        jobs = [job for job in jobs if job.details["packed"] or job.state is State.SALVAGING]
        withdrawn = withdraw(self._cluster, jobs, cancel=False)
        reports = {}
        for job in jobs:
            if job.id in withdrawn and job.state is State.SALVAGING:
                reports[job.id] = Report(job.id, Event.FAILED, CANCELLED)
            elif job.id in withdrawn:
                cause = cause_of_failure(Receipt(salvaged=True), job.details)
                reports[job.id] = retries.after_no_start(job) or Report(job.id, Event.FAILED, cause)
        return reports

    def _retry(self, ending: Ending) -> Report | None:
        job, receipt = self._context.job(ending.job.id), ending.receipt
        if not (receipt and ending.is_whole and job.state is State.COLLECTING):
            return None
        cause = cause_of_failure(receipt, job.details)
        raised = retries.after_failure(self._settings, job, receipt) if cause else None
        if raised is None:
            return None
        number, log = job.details.get("retries", 0) + 1, self._context.log_path(job.id)
        note = f"Try {number} failed, and its files were dropped. {cause}"
        if log.exists():
            note += f" Its output is kept as {log.replace(log.with_suffix(f'.try-{number}.log'))}."
        units = {"memory": "MiB", "time": "minutes"}
        note += "".join(f" Next {name}: {amount} {units[name]}." for name, amount in raised.items())
        ending.folder.remove()
        return retries.again(job, (note,), retries=number, raised=raised)

    def _ending(self, mirror: Mirror, job: Job) -> Ending:
        if job.id not in self._endings:
            ending = self._endings[job.id] = Ending(job)
            if stored := mirror.store.index.note(publication_note(job.id)):
                begun = json.loads(stored)
                ending.try_number, ending.slurm_output = begun["try"], begun["slurm_output"]
                ending.take_receipt(begun["receipt"].encode("latin-1"), begun["only_workdir"])
                ending.is_whole = True
        return self._endings[job.id]

    def _keep_log(self, ending: Ending) -> None:
        log = ending.folder.fetched(ending.try_number) / "log"
        if (ending.is_whole or ending.failure) and log.is_file() and not log.is_symlink():
            try:
                shutil.move(log, self._context.log_path(ending.job.id))
            except OSError as error:
                ending.is_whole = False
                ending.failure = f"Cannot store the log in the controller's state_dir: {error.strerror}."

    def _publish(self, mirror: Mirror, ending: Ending) -> Published | None:
        job, folder = ending.job, ending.folder
        publication = Publication(
            workspace=mirror.workspace,
            index=mirror.store.index,
            manifest=ending.manifest,
            staged=ending.out,
            kept=folder.kept,
            writer=f"the step {job.spec.name!r} (job {job.id})",
        )
        try:
            folder.make(ending.try_number)
            if stored := mirror.store.index.note(publication_note(job.id)):
                plan = plan_from_json(json.loads(stored)["plan"])
            else:
                plan = publication.plan(job.details["generation"], self._settings.disposable)
                begun = {
                    "try": ending.try_number,
                    "slurm_output": ending.slurm_output,
                    "receipt": ending.receipt_data.decode("latin-1"),
                    "only_workdir": self._settings.stage_out == "workdir",
                    "plan": plan_to_json(plan),
                }
                mirror.store.index.set_note(publication_note(job.id), json.dumps(begun))
            published = publication.carry_out(plan)
        except OSError as error:
            place = os.fsdecode(error.filename or "")
            ending.failure = f"Cannot publish the results in {mirror.workspace}: {error.strerror}: {place}."
            return None
        folder.remove()
        return published

    def _sources(
        self, mirror: Mirror, ending: Ending, published: Published, verdict: Report
    ) -> dict[bytes, Source]:
        out = f"{self._cluster.layout.jobs(mirror.key)}/{try_folder(ending.job.id, ending.try_number)}/out"
        # A failed job's folder is kept for people to look at.
        stays = verdict.event is not Event.SUCCEEDED
        return {
            path: Source(out, version, ending.manifest.written[path].sha256 or "", stays)
            for path, version in published.versions.items()
            if version and version.kind != FOLDER
        }

    def _verdict(self, ending: Ending, published: Published) -> Report:
        job, receipt = self._context.job(ending.job.id), ending.receipt
        assert receipt is not None
        cause = cause_of_failure(receipt, job.details)
        notes = self._notes(ending, failed=bool(cause))
        notes += [clash.describe() for clash in published.clashes[:CLASHES_SHOWN]]
        if published.clashes and self._settings.on_conflict == "fail" and not cause:
            paths = show_some(clash.path for clash in published.clashes)
            cause = (
                f"Clash: somebody else changed {paths} while the step ran. "
                f"The workspace's versions stay, and this step's are under {ending.folder.kept}. "
                "Give parallel steps their own files, or set on_conflict: keep-both."
            )
        details: dict[str, Any] = {
            "exit_code": receipt.exit_code,
            "run_seconds": receipt.run_seconds,
            "cpu_seconds": receipt.cpu_seconds,
            "peak_memory": receipt.peak_memory,
            "isolation": receipt.isolation,
            "node": receipt.node,
            "unfetched": False,
            "conflicts": [os.fsdecode(clash.path) for clash in published.clashes],
        }
        if job.state is State.SALVAGING:
            return Report(job.id, Event.FAILED, CANCELLED, details, notes)
        return Report(job.id, Event.FAILED if cause else Event.SUCCEEDED, cause, details, notes)

    def _notes(self, ending: Ending, *, failed: bool) -> list[str]:
        receipt = ending.receipt
        assert receipt is not None
        notes = list(receipt.notes)
        if receipt.skipped:
            notes.append(
                f"Not published, being sockets, FIFOs or our own folder: {show_some(receipt.skipped)}"
            )
        if ending.withheld:
            outside = show_some(ending.withheld, 100)
            notes.append(f"Not published, being outside the workdir (stage_out: workdir): {outside}")
        if receipt.isolation == "readonly" and (
            failed or self._log_mentions(ending.job, b"Read-only file system")
        ):
            notes.append(
                "With isolation: readonly, the step could write only in its workdir. "
                "If it has to write elsewhere in the workspace, set isolation to overlay or copy."
            )
        if failed:
            notes += (f"Slurm's output: {line}" for line in ending.slurm_output.splitlines()[-10:])
        return notes

    def _log_mentions(self, job: Job, text: bytes) -> bool:
        path = self._context.log_path(job.id)
        if not path.exists():
            return False
        with path.open("rb") as log:
            return text in log.read(1 << 20)

    def _unfetched(self, mirror: Mirror, ending: Ending) -> Report:
        job = ending.job
        if not mirror.store.index.note(publication_note(job.id)):
            ending.folder.remove()
        own_cause = cause_of_failure(ending.receipt, job.details) if ending.receipt else ""
        folder = self._cluster.layout.job(mirror.key, job.id)
        reason = (
            f"{own_cause} {ending.failure} The step's files stay in {folder} "
            f"on {self._settings.host}; `job-controller fetch {job.id}` tries again."
        )
        return Report(job.id, Event.FAILED, reason.strip(), {"unfetched": True})


def _waiting(ending: Ending) -> str:
    return f"Waiting for {ending.waiting_for} to arrive whole." if ending.waiting_for else ""
