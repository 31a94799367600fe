"""Brings ended steps' receipts, logs and files from the cluster into their own folders, and verifies them."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from job_controller.backend import BackendContext, ControllerError, Event, Report, State, TransientError
from job_controller.staging import LINK, BadManifest, Tree, parent, show_some
from job_controller_agent.files.globs import matches
from job_controller_agent.files.receipts import IncompleteReceipt
from job_controller_agent.login.jobs import WantedEnd, read_earlier_tries, read_ends
from job_controller_agent.login.left import StepsFile
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import try_folder
from job_controller_batch.link.rsync import IN_PLACE, sparse_option
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.progress import BatchProgress
from job_controller_batch.resources import continued_files
from job_controller_batch.scheduler import Cause
from job_controller_batch.staging.arriving import ArrivingFiles
from job_controller_batch.staging.local_copies import copy_known_content, lay_basis
from job_controller_batch.staging.lost_attributes import notes_on_results
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.staging.receipts import parse_receipt, parse_time
from job_controller_batch.staging.retrieval import DELTA_FROM, MANY_FILES, Retrieval
from job_controller_batch.staging.small_files import SmallFiles
from job_controller_batch.staging.unchanged import folders_only_passed, unchanged_files

FAILED_RECEIPT_PATIENCE = 2.0


class Fetcher:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._context = context

    def advance(
        self,
        mirror: Mirror,
        retrievals: Sequence[Retrieval],
        stays: Callable[[Retrieval], object] = lambda _: False,
    ) -> None:
        """One more try for each. It never waits. Of one that `stays`, only the receipt is read."""
        if (pause := self._settings.fixed_wait) is not None:
            retrievals = [each for each in retrievals if each.receipt or each.waited() >= pause]
        # A salvaged listing may have been of files that were still being written.
        self._read_receipts(mirror, [e for e in retrievals if e.receipt is None or e.receipt.salvaged])
        ready = [each for each in retrievals if each.receipt and not (each.failure or stays(each))]
        for retrieval in ready:
            try:
                # Another job's clean-up removes the bookkeeping folder once it is empty.
                with mirror.store.lock:
                    retrieval.folder.make(retrieval.try_number)
            except OSError as error:
                retrieval.failure = f"Cannot write in {retrieval.folder.bookkeeping}: {error.strerror}."
        self._fetch(mirror, [retrieval for retrieval in ready if not retrieval.failure])

    def fetch_earlier_tries(self, mirror: Mirror, retrieval: Retrieval) -> list[str]:
        """Their logs and files, but for those that a later try has continued from. Returns notes."""
        job, last, first = retrieval.job, retrieval.receipt, BatchProgress.of(retrieval.job).fetched_tries
        if not (last and retrieval.is_whole and retrieval.try_number > first):
            return []
        remote, place = self._cluster.layout.folder_of(job), retrieval.folder.earlier_tries
        was_continued = last.exit_code is not None or last.manifest.files
        handed_on = continued_files(job.spec) if was_continued else ()
        seconds, paths = 30 * self._settings.command_timeout, []
        try:
            tries = self._cluster.call_slowly(
                seconds, read_earlier_tries, remote, first, retrieval.try_number
            )
            for number, _, data in tries:
                receipt = parse_receipt(data)
                left = mirror.left.choose(receipt.manifest, job.spec)
                files = (p for p in receipt.manifest.files if not (p in left or matches(p, handed_on)))
                names = [b"log"] * receipt.has_log + [b"out/" + path for path in files]
                paths += [b"try-%d/%s" % (number, name) for name in names]
            self._cluster.rsync.download(remote, paths, str(place), abandoned=self._context.closing.is_set)
            if missing := [path for path in paths if not os.path.lexists(place / os.fsdecode(path))]:
                raise ControllerError(f"{show_some(missing)} did not arrive.")
        except (TransientError, LoginRefused):
            raise
        except (ControllerError, BadManifest, IncompleteReceipt) as error:
            where = f"{remote} on {self._settings.machine}"
            return [f"Earlier tries cannot be fetched, and stay in {where} for `keep_failed`: {error}"]
        return [f"The files and logs of earlier tries are kept in {place}."] if paths else []

    def end_sharing(self, retrieval: Retrieval) -> None:
        """Before publishing. An edit in the workspace must not reach a file that steps may come to see."""
        for path in retrieval.large(retrieval.manifest.files):
            if self._cluster.link.end_sharing(*self._both_names(retrieval, path)):
                retrieval.moved.add(path)

    def _read_receipts(self, mirror: Mirror, retrievals: Sequence[Retrieval]) -> None:
        if not retrievals:
            return
        patience = self._settings.sync_timeout + (self._settings.fixed_wait or 0)
        wanted = [self._wanted_end(retrieval) for retrieval in retrievals]
        # Salvaging reads all that the step wrote.
        seconds = 30 * self._settings.command_timeout * any(end.salvage for end in wanted)
        ends = self._cluster.call_slowly(seconds, read_ends, wanted, self._cluster.scheduler.node_complaints)
        for retrieval, (number, output, data) in zip(retrievals, ends, strict=False):
            retrieval.try_number, retrieval.scheduler_output = number, output
            path = f"{self._cluster.layout.jobs(mirror.key)}/{try_folder(retrieval.job.id, number)}/receipt"
            try:
                is_first = retrieval.receipt is None
                retrieval.take_receipt(data, self._settings.stage_out == "workdir")
                self._sift(mirror, retrieval)
                retrieval.waiting_since = None if is_first else retrieval.waiting_since
            except IncompleteReceipt:
                retrieval.receipt, retrieval.waiting_for = None, "its receipt"
                if data and retrieval.waited() > patience:
                    retrieval.failure = f"The receipt {path} is still incomplete after sync_timeout."
            except BadManifest as error:
                retrieval.failure = f"The receipt {path} cannot be used: {error}."

    def _sift(self, mirror: Mirror, retrieval: Retrieval) -> None:
        """Leaves out what the step did not change, and notes what cannot be carried."""
        receipt, index = retrieval.receipt, mirror.store.index
        assert receipt is not None
        with mirror.store.lock:
            files_since = partial(mirror.left.files_since, receipt.manifest)
            unchanged = unchanged_files(receipt, retrieval.job.progress.generation or 0, files_since)
            retrieval.leave_out(unchanged | folders_only_passed(receipt.manifest, unchanged, index.seen))
            replaced = [path for path in retrieval.missing if path in index.seen]
        retrieval.leave(mirror.left.choose(retrieval.manifest, retrieval.job.spec))
        retrieval.notes = notes_on_results(
            receipt, _linked(mirror.workspace, replaced), hands_group_down=self._cluster.hands_group_down
        )

    def _wanted_end(self, retrieval: Retrieval) -> WantedEnd:
        layout, progress = self._cluster.layout, BatchProgress.of(retrieval.job)
        is_stopped_between_tries = retrieval.job.state is State.SALVAGING and not progress.has_started
        return WantedEnd(
            job_folder=layout.folder_of(retrieval.job),
            first_try=progress.first_try,
            last_try=progress.continued_try if is_stopped_between_tries else progress.last_try,
            output_file=self._cluster.output_file(progress.token, progress.task),
            salvage=self._has_no_receipt_coming(retrieval),
        )

    def _has_no_receipt_coming(self, retrieval: Retrieval) -> bool:
        scheduler = self._cluster.scheduler
        progress = scheduler.progress.of(retrieval.job)
        cause = scheduler.cause(progress.end_state or "")
        patience = 0.0
        if progress.last_try is not None or cause is Cause.SUCCESS:
            patience = self._settings.sync_timeout
        elif cause is Cause.OWN_FAILURE and retrieval.job.state is State.COLLECTING:
            patience = min(self._settings.sync_timeout, FAILED_RECEIPT_PATIENCE)
        return retrieval.waited() >= patience

    def _fetch(self, mirror: Mirror, retrievals: Sequence[Retrieval]) -> None:
        try:
            errors = self._download(mirror, retrievals)
            errors += "".join(map(self._download_other_spellings, retrievals))
        except (TransientError, LoginRefused):
            raise
        except ControllerError as error:
            # The disk is full. Those that fit are not to fail with the one that does not.
            if len(retrievals) == 1:
                retrievals[0].failure = str(error)
                retrievals[0].folder.remove()
                return
            for retrieval in retrievals:
                retrieval.folder.remove()
                retrieval.missing = retrieval.to_fetch
            for retrieval in sorted(retrievals, key=lambda each: each.job.progress.result_bytes or 0):
                self.advance(mirror, [retrieval])
            return
        for retrieval in retrievals:
            self._verify(mirror, retrieval, errors)

    def _download(self, mirror: Mirror, retrievals: Sequence[Retrieval]) -> str:
        for retrieval in retrievals:
            copy_known_content(retrieval, mirror.store)
            if len(retrieval.missing) > MANY_FILES:
                progress = partial(self._show_progress, [retrieval])
                SmallFiles(self._cluster, self._context.closing.is_set, progress).fetch(retrieval)
        paths = [path for retrieval in retrievals for path in self._paths_to_fetch(retrieval)]
        if not paths:
            return ""
        sizes = [each.manifest.written[path].size or 0 for each in retrievals for path in each.missing]
        largest = max(sizes, default=0)
        has_holes = any(retrieval.receipt and retrieval.receipt.has_holes for retrieval in retrievals)
        with ExitStack() as held:
            arriving = [
                (retrieval, held.enter_context(closing(ArrivingFiles(retrieval.out, retrieval.manifest))))
                for retrieval in retrievals
                if retrieval.is_slow_to_verify() and not any(retrieval.out.iterdir())
            ]

            def catch_up() -> None:
                for _, files in arriving:
                    files.catch_up()

            errors = self._cluster.rsync.download(
                self._cluster.layout.jobs(mirror.key),
                paths,
                str(retrievals[0].folder.bookkeeping),
                abandoned=self._context.closing.is_set,
                # rsync would print a line for each tiny file.
                progress=partial(self._show_progress, retrievals) if sum(sizes) >= DELTA_FROM else None,
                meanwhile=catch_up,
                options=IN_PLACE if largest < DELTA_FROM else sparse_option(largest, has_holes),
            )
            catch_up()
        for retrieval, files in arriving:
            retrieval.missing = [path for path in retrieval.missing if path not in files.verified]
        return errors

    def _download_other_spellings(self, retrieval: Retrieval) -> str:
        remote, errors = self._cluster.layout.out(retrieval.job, retrieval.try_number), ""
        for part, folder in retrieval.other_spellings:
            folder.mkdir(exist_ok=True)
            errors += self._cluster.rsync.download(
                remote, part.files, str(folder), abandoned=self._context.closing.is_set
            )
        return errors

    def _show_progress(self, retrievals: Sequence[Retrieval], progress: str) -> None:
        reason = f"Fetching the results: {progress}"
        self._context.record([Report(retrieval.job.id, Event.WAITING, reason) for retrieval in retrievals])

    def _paths_to_fetch(self, retrieval: Retrieval) -> Iterator[bytes]:
        prefix = os.fsencode(try_folder(retrieval.job.id, retrieval.try_number))
        if retrieval.receipt and retrieval.receipt.has_log:
            yield prefix + b"/log"
        shared = set()
        for path in retrieval.large(retrieval.missing):
            if self._share(retrieval, path):
                shared.add(path)
            elif self._cluster.link.is_worth_deltas:
                lay_basis(retrieval, path)
        if retrieval.lacks_all_of_out() and not shared:
            yield prefix + b"/out"
        else:
            yield from (prefix + b"/out/" + path for path in retrieval.missing if path not in shared)

    def _share(self, retrieval: Retrieval, path: bytes) -> bool:
        with suppress(OSError), Tree(retrieval.out) as staged:
            staged.make_folders(parent(path))
            return self._cluster.link.share_file(*self._both_names(retrieval, path))
        return False

    def _both_names(self, retrieval: Retrieval, path: bytes) -> tuple[bytes, Path]:
        remote = self._cluster.layout.out(retrieval.job, retrieval.try_number)
        return os.fsencode(remote) + b"/" + path, retrieval.out / os.fsdecode(path)

    def _verify(self, mirror: Mirror, retrieval: Retrieval, errors: str) -> None:
        fetched = retrieval.folder.fetched(retrieval.try_number)
        trust_sizes = self._settings.fixed_wait is None
        with Tree(retrieval.out) as staged:
            late = retrieval.manifest.mismatches(staged, retrieval.missing, trust_sizes=trust_sizes)
        retrieval.missing = list(late)
        log_is_late = bool(retrieval.receipt and retrieval.receipt.has_log) and not (fetched / "log").exists()
        awaits_log = log_is_late and retrieval.waited() < self._settings.sync_timeout
        for part, folder in retrieval.other_spellings:
            with Tree(folder) as staged:
                late += part.mismatches(staged, part.files, trust_sizes=trust_sizes)
        late = late or ([] if awaits_log else self._leave(mirror, retrieval))
        if retrieval.failure:
            return
        if not (late or awaits_log):
            _date_links(retrieval)
            retrieval.is_whole = True
        elif retrieval.waited() <= self._settings.sync_timeout:
            retrieval.waiting_for = show_some(late) or "its log"
        else:
            complaint = next((line for line in errors.splitlines() if retrieval.job.id in line), "")
            retrieval.failure = (
                "These results are missing or differ from what the step wrote, even after sync_timeout: "
                f"{show_some(late)}. {complaint}"
            ).strip()

    def _leave(self, mirror: Mirror, retrieval: Retrieval) -> list[bytes]:
        """Returns the results that are to stay on the cluster, and are not whole there yet."""
        if not retrieval.left:
            return []
        try:
            mirror.left.stage(retrieval.left, retrieval.out)
        except OSError as error:
            retrieval.failure = f"Cannot make placeholders in {retrieval.out}: {error.strerror}."
            return []
        files = [
            StepsFile(each.sha256, each.size, self._both_names(retrieval, path)[0])
            for path, each in retrieval.left.items()
        ]
        # A salvaged receipt is made anew at each try, from what is in the job's folder.
        late = mirror.take_left(files, stays=bool(retrieval.receipt and retrieval.receipt.salvaged))
        return [path for path, each in retrieval.left.items() if each.sha256 in late]


def _date_links(retrieval: Retrieval) -> None:
    """rsync does not set a link's mtime if it makes the link within that very second."""
    statuses = retrieval.receipt.statuses if retrieval.receipt else {}
    with Tree(retrieval.out) as staged:
        for path, written in retrieval.manifest.written.items():
            if written.kind == LINK and (mtime := parse_time(statuses[path].mtime)) is not None:
                # Not every file system keeps a link's own times.
                with suppress(OSError, OverflowError):
                    folder, name = staged.locate(path)
                    os.utime(name, ns=(mtime, mtime), dir_fd=folder, follow_symlinks=False)


def _linked(workspace: str, paths: Iterable[bytes]) -> list[bytes]:
    """Those that are files with several names."""
    found = []
    for path in paths:
        with suppress(OSError):
            status = os.lstat(os.fsencode(workspace) + b"/" + path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                found.append(path)
    return found
