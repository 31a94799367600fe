"""Keeps a workspace's mirror on the cluster up to date: stage-in before steps, promotion after them."""

import logging
import os
import re
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

from job_controller.backend import BackendContext, ControllerError, State, TransientError
from job_controller.staging import (
    FILE,
    FOLDER,
    LINK,
    SPECIAL,
    Entry,
    WorkspaceStore,
    differences,
    infer_workdir,
    is_within,
    matches,
    show_some,
)
from job_controller.toolkit import asked_folders, os_errors_as
from job_controller.workspace.left_results.fetcher import lost_message
from job_controller_agent.login.data import existing
from job_controller_agent.login.left import StepsFile
from job_controller_agent.login.mirror import change_mirror, discard_incoming, list_mirror, survey_mirror
from job_controller_agent.login.trash import drop_kept_copies
from job_controller_agent.node.cluster_folders import IN_ANY_IMAGE
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import workspace_key
from job_controller_batch.link.rsync import Progress
from job_controller_batch.link.sessions import SLOWEST_DISK
from job_controller_batch.staging.cache.cache import Cache
from job_controller_batch.staging.left_results import LeftResults
from job_controller_batch.staging.lost_attributes import notes_on_inputs
from job_controller_batch.staging.mirror_plan import LeftFile, Source, plan_changes, reconcile
from job_controller_batch.staging.shared_files import copy_shared_files
from job_controller_batch.staging.uploader import Uploader, checked_on_nodes

# No network file system's cache is this stale, so compute nodes need not check older changes.
SETTLED_AFTER = 600.0
LONGEST_WAIT_FOR_A_WRITER = 30.0
ENTRIES_SURVEYED_A_SECOND = 1000
_STAYED = (
    "which stayed at home. To send it, add the line `!PATH` to .reanaignore. "
    "If no step needs it, delete it or name it in the `disposable` setting."
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagedIn:
    generation: int
    epoch: str
    changes: range
    """The bytes of the list of changes that a compute node has to check."""
    survey_age: int
    sent_bytes: int
    """The size of the files that the mirror lacked. Deltas and the cache may have spared most of it."""
    notes: tuple[str, ...]
    absent: Sequence[tuple[bytes, str, int, int]] = ()
    """The path, kind, size and mtime of what was not sent, and of links to something that was not."""
    absent_cure: str = ""
    """Ends the sentence "The step would have read PATH, ..."."""


class Mirror:
    """Lives as long as its store is open. Take `lock` before the store's, never after it."""

    def __init__(
        self, cluster: Cluster, cache: Cache, context: BackendContext, workspace: str, store: WorkspaceStore
    ) -> None:
        self.workspace = workspace
        self.key = workspace_key(workspace, context.controller_id)
        self.store = store
        self.lock = threading.RLock()
        """Guards changes to the mirror and to the record of it. It is not held during a transfer."""
        self._held = store.mirror(context.name, workspace)
        self._cluster = cluster
        self._uploader = Uploader(cluster, cache, workspace, self.key, store)
        self._context = context
        self.left = LeftResults(cluster, workspace, store, self._held, (context.name, self.key))
        self._uploading = threading.Lock()
        self._changes_size = 0
        self._earlier_sizes = deque([(-SETTLED_AFTER, 0)])
        self._vanished: set[bytes] = set()
        self._restless: set[bytes] = set()
        self._unreadable: list[bytes] = []
        self._is_on_cluster: dict[bytes, bool | None] = {}
        """Of the targets of absolute links. None until the cluster has been asked."""
        self._incoming_is_clean = False
        self._sent_bytes = 0

    def stage_in(self, abandoned: Callable[[], bool], progress: Progress | None = None) -> StagedIn:
        settings = self._cluster.settings
        with self._uploading:
            self._sent_bytes = 0
            self._mend_version_1()
            generation, unsettled, notes = self._send_changes(abandoned, progress)
            deadline = time.monotonic() + min(settings.sync_timeout, LONGEST_WAIT_FOR_A_WRITER)
            awaited = {path for path in unsettled - self._restless if not matches(path, settings.disposable)}
            tries = 1
            while awaited and (tries < 3 or time.monotonic() < deadline):
                if self._context.closing.wait(min(0.05 * tries, 1)) or abandoned():
                    raise TransientError("The stage-in was given up.")
                generation, unsettled, notes = self._send_changes(abandoned, progress)
                awaited &= unsettled
                tries += 1
            self._restless = awaited | (self._restless & unsettled)
            sent_bytes = self._sent_bytes
            with self.lock, self.store.lock:
                skipped = {*self._unreadable, *self._restless}.difference(self._held.entries)
                absent = self.store.stand_ins(self.workspace, skipped, settings.disposable)
        cure = _STAYED
        if skipped:
            cure += (
                f" But {show_some(skipped)} could not be sent: "
                "make that readable, or wait until nobody writes to it."
            )
        if self._restless:
            notes.append(
                "Somebody kept writing to these during the stage-in, so the step sees an earlier version "
                f"or none: {show_some(self._restless)}"
            )
        with self.lock:
            changes = range(self._settled_size(), self._changes_size)
            age = len(self._held.entries) // ENTRIES_SURVEYED_A_SECOND
            return StagedIn(
                generation, self._held.epoch, changes, age, sent_bytes, tuple(notes), absent, cure
            )

    def promote(self, paths: Collection[bytes], sources: Mapping[bytes, Source]) -> None:
        """Never fails: what is not promoted is uploaded by the next stage-in."""
        checked = checked_on_nodes({path: source.version for path, source in sources.items()})
        sources = {path: s if path in checked else s._replace(sha256="") for path, s in sources.items()}
        try:
            with self.lock:
                if not (self._held.epoch and self._changes_size):
                    self._survey()
                self._apply(paths, sources)
                self.left.tidy()
        except ControllerError as error:
            logger.info("The results in %s will be uploaded again. %s", self.workspace, error)

    def take_left(self, files: Sequence[StepsFile], *, stays: bool) -> set[str]:
        """Moves results out of a job's folder for good. Returns the checksums of those that are not whole."""
        with self.lock:
            if not self._held.epoch:
                self._survey()
            return self.left.take_from_job(files, stays=stays)

    def remove_deleted(self) -> None:
        """The left results whose placeholders are gone, as the next stage-in would. It uploads nothing."""
        with self._uploading, self.lock:
            root = os.fsencode(self.workspace) + b"/"
            if gone := [path for path in self._held.checksums if not os.path.lexists(root + path)]:
                self._survey()
                with self.store.lock:
                    self.store.index.record(dict.fromkeys(gone))
                self._apply(gone, {})
                self.left.tidy()
        self._cluster.call(drop_kept_copies, self._cluster.layout.folders, self.key)

    def distrust(self, paths: Iterable[bytes]) -> None:
        """Have the next stage-in list the mirror, and send these again."""
        with self.lock:
            self._outdate(paths)
            self._held.set_epoch("")

    def is_folder(self, path: str) -> bool:
        entry = self._held.entries.get(os.fsencode(path))
        return entry is not None and entry.kind == FOLDER

    def _mend_version_1(self) -> None:
        note = f"own files {self._context.name} {self.key}"
        with self.lock:
            if self.store.index.note(note):
                return
            if self._held.entries:
                self._survey()
                sent = {p: entry for p, entry in self._held.entries.items() if p not in self._held.checksums}
                copies = copy_shared_files(self._cluster, self.key, sent)
                self._outdate(copies)
                self._apply(copies, {path: source for path, source in copies.items() if source})
            self.store.index.set_note(note, "yes")

    def _outdate(self, paths: Iterable[bytes]) -> None:
        """A file with no times is no version of the workspace's."""
        held = {path: self._held.entries[path] for path in paths if path in self._held.entries}
        self._held.record({path: Entry(*entry[:3]) for path, entry in held.items()})

    def _send_changes(
        self, abandoned: Callable[[], bool], progress: Progress | None
    ) -> tuple[int, set[bytes], list[str]]:
        """Returns the generation that was sent, the files that changed on their way, and notes."""
        with self.lock:
            self._survey()
            while True:
                with self.store.lock:
                    notes = self._scan()
                    generation = self.store.index.generation
                    left = self.left.take_in_scan()
                    outdated = differences(self.store.index.seen, self._held.entries)
                if self._has_targets_of_links():
                    break
            self._arrange_left(left, outdated)
        outdated = {path: entry for path, entry in outdated.items() if path not in left}
        files = {path: entry for path, entry in outdated.items() if entry and entry.kind in (FILE, LINK)}
        for path in self._only_brought(files, abandoned):
            del files[path]
        if special := [path for path, entry in outdated.items() if entry and entry.kind == SPECIAL]:
            notes.append(f"Not staged, being sockets, FIFOs or devices: {show_some(special)}")

        if files:
            self.store.announce_upload(files)
        was_clean, self._incoming_is_clean = self._incoming_is_clean, False
        if not was_clean:
            self._uploader.adopt_partials(files)
        sources = self._uploader.send(files, abandoned, progress) if files else {}
        self._sent_bytes += sum(source.version.size for source in sources.values())
        with self.lock:
            if not self._held.epoch:
                self._survey()
            self._apply(outdated, sources)
            with self.store.lock:
                seen = self.store.index.seen
                unsettled = {path for path in files if self._held.entries.get(path) != seen.get(path)}
        if files and (unsettled or not was_clean):
            self._cluster.call(discard_incoming, self._cluster.layout.incoming(self.key))
        self._incoming_is_clean = was_clean or bool(files)
        return generation, unsettled, notes

    def _arrange_left(self, left: Mapping[bytes, LeftFile], outdated: Collection[bytes]) -> None:
        """Before any upload: it may make room, and no step is to run without a result that is lost."""
        if paths := {*left, *(path for path in self._held.checksums if path in outdated)}:
            self._apply(paths, {})
        if lost := self.left.tidy():
            raise ControllerError(lost_message(lost))

    def _only_brought(self, files: Mapping[bytes, Entry], abandoned: Callable[[], bool]) -> list[bytes]:
        """Left results that have come into the workspace. The mirror has them, and now knows it."""
        with self.lock:
            held = {
                path: (self._held.entries[path], sha256)
                for path, sha256 in self._held.checksums.items()
                if path in files and files[path][:4] == self._held.entries[path][:4]
            }
        if not held:
            return []
        sums = self._uploader.checksums({path: files[path] for path in held}, abandoned)
        with self.lock:
            same = [p for p in held if (self._held.entries.get(p), sums[p]) == held[p]]
            self._held.record({path: files[path] for path in same}, sums)
        return same

    def _scan(self) -> list[str]:
        unreadable: list[bytes] = []
        busy = self._folders_of_unstaged_steps()

        def is_withheld(path: bytes, entry: Entry) -> bool:
            if entry.kind != FILE:
                return False
            if any(entry.ctime_ns >= since and is_within(path, folder) for folder, since in busy):
                return True
            whole_path = os.fsencode(self.workspace) + b"/" + path
            if not os.access(whole_path, os.R_OK) and os.path.exists(whole_path):
                unreadable.append(path)
                return True
            return False

        unreadable += self.store.scan(self._context.name, self.workspace, is_withheld, self._steps_reach)
        self._unreadable = unreadable
        # A step must get a stand-in, and not the version that was sent before.
        self.store.index.record({path: None for path in unreadable if path in self.store.index.seen})
        notes = notes_on_inputs(self.store.index.seen)
        if unreadable:
            notes.append(f"Not staged, since the controller cannot read them: {show_some(unreadable)}")
        return notes

    def _steps_reach(self, place: bytes, is_absolute: bool) -> bool:
        """Then a link to that place is one to a folder of the cluster, or of an image, and stays a link."""
        settings, own = self._cluster.settings, (self._context.name, self.workspace)
        specs = [
            job.spec for job in self._context.live_jobs() if (job.spec.backend, job.spec.workspace) == own
        ]
        shown = ["/cvmfs", *((bind.split(":") * 2)[1] for bind in settings.binds)]
        shown += (folder.path for spec in specs for folder in asked_folders(spec.options))
        if any(is_within(place, os.fsencode(folder.rstrip("/"))) for folder in shown):
            return True
        if re.match(IN_ANY_IMAGE, os.fsdecode(place)) and not place.startswith((b"/tmp/", b"/run/")):
            return True
        sees_host = settings.container == "none" or not all(spec.image for spec in specs)
        is_direct = is_absolute and sees_host and not settings.is_carried
        return is_direct and self._is_on_cluster.setdefault(place, None) is not False

    def _has_targets_of_links(self) -> bool:
        """Asks the cluster for those that the last scan has taken to be there."""
        unknown = [place for place, answer in self._is_on_cluster.items() if answer is None]
        found = set(self._cluster.call(existing, unknown)) if unknown else set()
        self._is_on_cluster |= {place: place in found for place in unknown}
        return len(found) == len(unknown)

    def _folders_of_unstaged_steps(self) -> list[tuple[bytes, int]]:
        """Such a step writes straight into the workspace, and its files are unfinished until it ends."""
        busy = []
        for job in self._context.live_jobs():
            spec = job.spec
            if spec.backend == self._context.name or spec.workspace != self.workspace:
                continue
            if job.state in (State.PENDING, State.RUNNING) and job.progress.generation is None:
                workdir = spec.workdir or infer_workdir(
                    spec, lambda path: os.path.isdir(f"{self.workspace}/{path}")
                )
                if workdir:
                    busy.append((os.fsencode(workdir), int(job.times[State.SUBMITTING] * 1e9)))
        return busy

    def _survey(self) -> None:
        """Make sure that the index knows what is in the mirror."""
        folder = self._cluster.layout.workspace(self.key)
        epoch = self._held.epoch
        if epoch and (size := self._cluster.call(survey_mirror, folder, epoch)) is not None:
            self._changes_size = size
            return
        self._held.set_epoch("")
        epoch = uuid.uuid4().hex
        size, records = self._cluster.call(
            list_mirror, folder, epoch, self.workspace, has_left=self.left.may_exist
        )
        corrections = reconcile(records, self._held.entries)
        self._held.record(corrections)
        self.left.recognise()
        self._held.set_epoch(epoch)
        self._vanished |= {path for path, entry in corrections.items() if entry is None}
        if size < self._changes_size:
            self._earlier_sizes = deque([(-SETTLED_AFTER, 0)])
        self._changes_size = size

    def _apply(self, paths: Collection[bytes], sources: Mapping[bytes, Source]) -> None:
        held = self._held
        vanished = [path for path in self._vanished if path not in held.entries]
        with self.store.lock:
            left = self.left.wanted(paths)
        left = self.left.placeable(left)
        new = {path: file.version for path, file in left.items() if held.entries.get(path) != file.version}
        left |= {path: left[path]._replace(is_checked=True) for path in checked_on_nodes(new)}
        with self.store.lock:
            seen = self.store.index.seen
            plan = plan_changes(paths, seen, held.entries, sources, vanished, left, held.checksums)
        if not plan.orders:
            return
        layout, epoch = self._cluster.layout, self._held.epoch
        # If no answer comes, nobody knows how far the orders got, and the mirror has to be listed.
        self._held.set_epoch("")
        if moving := [path for path in plan.versions if path in left or path in held.checksums]:
            self._forget_for_good(moving)
        seconds = len(plan.versions) / 10
        seconds += sum(source.version.size for source in sources.values() if source.stays) / SLOWEST_DISK
        seconds += sum(left[path].version.size for path in moving if path in left) / SLOWEST_DISK
        size = self._cluster.call_slowly(
            seconds, change_mirror, layout.workspace(self.key), epoch, layout.trash, plan.orders
        )
        self._held.record(plan.versions, {path: file.sha256 for path, file in left.items()})
        self._held.set_epoch(epoch)
        self._vanished.clear()
        self._changes_size = size
        self._earlier_sizes.append((time.monotonic(), self._changes_size))

    def _forget_for_good(self, paths: Iterable[bytes]) -> None:
        """Even after a power cut, a left result must not be taken for the one that was at its path before."""
        self._outdate(paths)
        with os_errors_as("Cannot sync the index", "Check state_dir.", TransientError):
            self.store.index.sync()

    def _settled_size(self) -> int:
        sizes = self._earlier_sizes
        while len(sizes) > 1 and sizes[1][0] < time.monotonic() - SETTLED_AFTER:
            sizes.popleft()
        return sizes[0][1]
