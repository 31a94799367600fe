"""Brings ended steps' receipts, logs and files from the cluster into their own folders, and verifies them."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report, State, TransientError
from job_controller.staging import FILE, BadManifest, Manifest, Tree, is_within, show_some
from job_controller_slurm import retries, slurm_syntax
from job_controller_slurm.arriving import ArrivingFiles
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.layout import try_folder
from job_controller_slurm.mirror import Mirror
from job_controller_slurm.receipts import IncompleteReceipt, Receipt, parse_receipt
from job_controller_slurm.remote.rsync import IN_PLACE, LARGE_FILE, sparse_option
from job_controller_slurm.remote.transport import LoginRefused
from job_controller_slurm.staging_folder import StagingFolder

# From this size on, the workspace's version is worth a local copy as the basis of a delta transfer.
DELTA_FROM = 1024 * 1024
FAILED_RECEIPT_PATIENCE = 2.0
MANY_FILES = 500


@dataclass
class Ending:
    """One job on its way from the cluster, until it `is_whole` or has a `failure`."""

    job: Job
    try_number: int = 0
    slurm_output: str = ""
    receipt_data: bytes = b""
    receipt: Receipt | None = None
    manifest: Manifest = field(default_factory=Manifest)
    """The part of the receipt's that is to be published."""
    withheld: list[bytes] = field(default_factory=list)
    missing: list[bytes] = field(default_factory=list)
    is_whole: bool = False
    failure: str = ""
    waiting_for: str = ""
    waiting_since: float | None = None

    @property
    def folder(self) -> StagingFolder:
        return StagingFolder(self.job.spec.workspace, self.job.id)

    @property
    def out(self) -> Path:
        return self.folder.fetched(self.try_number) / "out"

    def take_receipt(self, data: bytes, only_workdir: bool) -> None:
        self.receipt, self.receipt_data = parse_receipt(data), data
        self.manifest = self.receipt.manifest
        if only_workdir and (workdir := self.job.details.get("workdir")):
            self.manifest, self.withheld = self.manifest.split(
                lambda path: is_within(path, os.fsencode(workdir))
            )
        self.missing = self.manifest.files

    def is_slow_to_verify(self) -> bool:
        sizes = (self.manifest.written[path].size or 0 for path in self.missing)
        return len(self.missing) > MANY_FILES or sum(sizes) >= LARGE_FILE

    def lacks_all_of_out(self) -> bool:
        """Then rsync can list the folder itself, which is much faster than being given many names."""
        receipt = self.receipt
        if not receipt or receipt.is_seeded or receipt.skipped or self.withheld:
            return False
        return len(self.missing) > 1 and len(self.missing) == len(self.manifest.files)

    def waited(self) -> float:
        self.waiting_since = self.waiting_since or time.monotonic()
        return time.monotonic() - self.waiting_since


class Fetcher:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._context = context

    def advance(self, mirror: Mirror, endings: Sequence[Ending]) -> None:
        """One more try for each. It never waits."""
        if (pause := self._settings.fixed_wait) is not None:
            endings = [ending for ending in endings if ending.receipt or ending.waited() >= pause]
        # A salvaged listing may have been of files that were still being written.
        self._read_receipts(mirror, [e for e in endings if e.receipt is None or e.receipt.salvaged])
        ready = [ending for ending in endings if ending.receipt and not ending.failure]
        for ending in ready:
            try:
                # Another job's clean-up removes the bookkeeping folder once it is empty.
                with mirror.store.lock:
                    ending.folder.make(ending.try_number)
            except OSError as error:
                ending.failure = f"Cannot write in {ending.folder.bookkeeping}: {error.strerror}."
        self._fetch(mirror, [ending for ending in ready if not ending.failure])

    def _read_receipts(self, mirror: Mirror, endings: Sequence[Ending]) -> None:
        if not endings:
            return
        layout, boundary = self._cluster.layout, uuid.uuid4().hex
        arguments: list[str] = []
        for ending in endings:
            details = ending.job.details
            output = slurm_syntax.output_file(layout.submission(details["token"]), details["task"])
            salvage = "yes" if self._has_no_receipt_coming(ending) else ""
            # With ">=", the last try that this attempt has made.
            wanted = (
                f">={retries.first_try(ending.job)}" if details.get("try") is None else str(details["try"])
            )
            arguments += [layout.job(mirror.key, ending.job.id), wanted, output, salvage]
        # Salvaging reads all that the step wrote.
        timeout = 30 * self._settings.command_timeout if "yes" in arguments else None
        answer = self._cluster.shell.call(
            "read the receipts", "read_ends", boundary, *arguments, timeout=timeout
        )
        parts = iter(answer.split(boundary.encode()))
        for ending, number, output_tail, data in zip(endings, parts, parts, parts, strict=False):
            ending.try_number = int(number) if number.isdigit() else 0
            ending.slurm_output = output_tail.decode(errors="replace").strip()
            path = f"{layout.jobs(mirror.key)}/{try_folder(ending.job.id, ending.try_number)}/receipt"
            try:
                is_first = ending.receipt is None
                ending.take_receipt(data, self._settings.stage_out == "workdir")
                ending.waiting_since = None if is_first else ending.waiting_since
            except IncompleteReceipt:
                ending.receipt, ending.waiting_for = None, "its receipt"
                if data and ending.waited() > self._settings.sync_timeout + (self._settings.fixed_wait or 0):
                    ending.failure = f"The receipt {path} is still incomplete after sync_timeout."
            except BadManifest as error:
                ending.failure = f"The receipt {path} cannot be used: {error}."

    def _has_no_receipt_coming(self, ending: Ending) -> bool:
        details, patience = ending.job.details, self._settings.sync_timeout
        if details.get("try") is None and details.get("slurm_state") != "COMPLETED":
            is_plain_failure = details.get("slurm_state") == "FAILED" and ending.job.state is State.COLLECTING
            patience = min(patience, FAILED_RECEIPT_PATIENCE) if is_plain_failure else 0
        return ending.waited() >= patience

    def _fetch(self, mirror: Mirror, endings: Sequence[Ending]) -> None:
        try:
            errors = self._download(mirror, endings)
        except (TransientError, LoginRefused):
            raise
        except ControllerError as error:
            # The disk is full. Those that fit are not to fail with the one that does not.
            if len(endings) == 1:
                endings[0].failure = str(error)
                endings[0].folder.remove()
                return
            for ending in endings:
                ending.folder.remove()
                ending.missing = ending.manifest.files
            for ending in sorted(endings, key=lambda ending: ending.job.details.get("result_bytes", 0)):
                self.advance(mirror, [ending])
            return
        for ending in endings:
            self._verify(ending, errors)

    def _download(self, mirror: Mirror, endings: Sequence[Ending]) -> str:
        paths = [path for ending in endings for path in self._paths_to_fetch(ending)]
        if not paths:
            return ""
        sizes = [ending.manifest.written[path].size or 0 for ending in endings for path in ending.missing]
        largest = max(sizes, default=0)
        has_holes = any(ending.receipt and ending.receipt.has_holes for ending in endings)
        with ExitStack() as held:
            arriving = [
                (ending, held.enter_context(closing(ArrivingFiles(ending.out, ending.manifest))))
                for ending in endings
                if ending.is_slow_to_verify() and not any(ending.out.iterdir())
            ]

            def catch_up() -> None:
                for _, files in arriving:
                    files.catch_up()

            errors = self._cluster.rsync.download(
                self._cluster.layout.jobs(mirror.key),
                paths,
                str(endings[0].folder.bookkeeping),
                abandoned=self._context.closing.is_set,
                # rsync would print a line for each tiny file.
                progress=partial(self._show_progress, endings) if sum(sizes) >= DELTA_FROM else None,
                meanwhile=catch_up,
                options=IN_PLACE if largest < DELTA_FROM else sparse_option(largest, has_holes),
            )
            catch_up()
        for ending, files in arriving:
            ending.missing = [path for path in ending.missing if path not in files.verified]
        return errors

    def _show_progress(self, endings: Sequence[Ending], progress: str) -> None:
        reason = f"Fetching the results: {progress}"
        self._context.record([Report(ending.job.id, Event.WAITING, reason) for ending in endings])

    def _paths_to_fetch(self, ending: Ending) -> Iterator[bytes]:
        prefix = os.fsencode(try_folder(ending.job.id, ending.try_number))
        if ending.receipt and ending.receipt.has_log:
            yield prefix + b"/log"
        for path in ending.missing:
            if (ending.manifest.written[path].size or 0) >= DELTA_FROM:
                _lay_basis(ending, path)
        if ending.lacks_all_of_out():
            yield prefix + b"/out"
        else:
            yield from (prefix + b"/out/" + path for path in ending.missing)

    def _verify(self, ending: Ending, errors: str) -> None:
        fetched = ending.folder.fetched(ending.try_number)
        with Tree(ending.out) as staged:
            trust_sizes = self._settings.fixed_wait is None
            ending.missing = ending.manifest.mismatches(staged, ending.missing, trust_sizes=trust_sizes)
        log_is_late = bool(ending.receipt and ending.receipt.has_log) and not (fetched / "log").exists()
        if not ending.missing and not (log_is_late and ending.waited() < self._settings.sync_timeout):
            ending.is_whole = True
        elif ending.waited() <= self._settings.sync_timeout:
            ending.waiting_for = show_some(ending.missing) or "its log"
        else:
            said = next((line for line in errors.splitlines() if ending.job.id in line), "")
            ending.failure = (
                "These results are missing or differ from what the step wrote, even after sync_timeout: "
                f"{show_some(ending.missing)}. {said}"
            ).strip()


def _lay_basis(ending: Ending, path: bytes) -> None:
    """So that a step that appends to a large file sends back only the new part."""
    target = ending.out / os.fsdecode(path)
    with suppress(OSError), Tree(ending.job.spec.workspace) as workspace:
        old = workspace.entry(path)
        if not old or old.kind != FILE or old.size < DELTA_FROM or os.path.lexists(target):
            return
        if target.parent.resolve().is_relative_to(ending.folder.bookkeeping.resolve()):
            target.parent.mkdir(parents=True, exist_ok=True)
            with open(workspace.open(path), "rb") as source, target.open("xb") as copy:
                shutil.copyfileobj(source, copy, 1 << 20)
