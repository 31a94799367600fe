"""One index and one lock for each workspace of a controller, which all its backends share."""

import logging
import os
import threading
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from job_controller.core.database import Damaged, remove_database
from job_controller.core.homes import Home, folder_name
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.errors import TransientError, os_errors_as
from job_controller.workspace.index import Index, MirrorIndex
from job_controller.workspace.paths import folders_above
from job_controller.workspace.project.scanner import ProjectScanner, StepsReach
from job_controller.workspace.scan import Entry, entry_at, scan
from job_controller.workspace.stand_ins import StandIn, links_out, stand_ins_for

IDLE_STORES = 4

Attached = TypeVar("Attached")
Jobs = Callable[[], Sequence[Job]]
UploadListener = Callable[[Mapping[bytes, Entry], Sequence[bytes]], None]
"""Takes the files that are about to go, and the paths that stay at home."""

logger = logging.getLogger(__name__)


class WorkspaceStore:
    def __init__(self, index: Index, stores: "WorkspaceStores") -> None:
        self.index, self._stores = index, stores
        self._project = ProjectScanner(index, stores.jobs)
        self._at_home: Sequence[bytes] = ()
        self.lock = threading.RLock()
        """Guards the index, scans and publishing. All backends need it: make no remote call under it."""
        self._attached: dict[Hashable, Any] = {}
        self._attaching = threading.Lock()

    def mirror(self, backend: str, workspace: str) -> MirrorIndex:
        """What the backend's copy holds. Each spelling of a workspace's path has a copy of its own."""
        return self.index.mirror(_mirror_name(folder_name(backend), workspace))

    def scan(
        self,
        backend: str,
        workspace: str,
        is_withheld: Callable[[bytes, Entry], bool],
        steps_reach: StepsReach = lambda place, is_absolute: False,
    ) -> list[bytes]:
        """Has the index see what the backend's next steps may, and returns the folders that cannot be read.

        Needs the lock.
        """
        live = [job for job in self._stores.live_jobs() if job.spec.workspace == workspace]
        ignored: dict[bytes, str] = {}
        followed: set[bytes] = set()
        # The steps may just have been cancelled, which must not make the whole folder go.
        if any(job.spec.declared is not None for job in live or self._stores.jobs()):
            waiting = [job for job in live if job.state is State.SUBMITTING and job.spec.backend == backend]
            selection = self._project.scan(workspace, waiting, steps_reach)
            entries, unreadable, ignored, self._at_home, followed = selection
        else:
            entries, unreadable = scan(workspace)
        for folder in unreadable:
            entries.pop(folder, None)  # a step would take it for empty
        self.index.take_in_scan(entries, is_withheld)
        self.index.set_followed(followed)
        self.index.set_ignored(ignored)
        return unreadable

    def stand_ins(self, workspace: str, skipped: Iterable[bytes], disposable: Sequence[str]) -> list[StandIn]:
        """As of the last scan. `skipped` is what the backend could not send. Needs the lock."""
        paths = (*skipped, *(path.rstrip(b"/") for path in self._at_home))
        originals = {
            path: place for path, place in self._stores.left_out.items() if path not in self.index.seen
        }
        originals |= {path: os.fsencode(workspace) + b"/" + path for path in paths}
        return stand_ins_for(originals, disposable) + links_out(workspace, self.index.seen.items())

    def announce_upload(self, files: Mapping[bytes, Entry]) -> None:
        self._stores.on_upload(files, self._at_home)

    def attached(self, key: Hashable, make: Callable[[], Attached]) -> Attached:
        """A backend's own object for this workspace. It is made once, and dropped when the store closes."""
        with self._attaching:
            if key not in self._attached:
                self._attached[key] = make()
            found: Attached = self._attached[key]
            return found


@dataclass
class _Slot:
    store: WorkspaceStore | None = None
    users: int = 0
    spellings: set[str] = field(default_factory=set)
    opening: threading.Lock = field(default_factory=threading.Lock)


class WorkspaceStores:
    """Opens stores on demand. Each holds memory and descriptors, so all but a few idle ones are closed.

    Set `on_upload` and `left_out` before the controller starts.
    """

    def __init__(self, home: Home, jobs: Jobs, live_jobs: Jobs) -> None:
        self.on_upload: UploadListener = lambda files, at_home: None
        self.left_out: Mapping[bytes, bytes] = {}
        """What a run has not copied into its workspace, each with the place of its original."""
        self._home = home
        self.jobs = jobs
        self.live_jobs = live_jobs
        self._slots: dict[str, _Slot] = {}
        """By real path, the one that was used last at the end."""
        self._lock = threading.Lock()
        self._is_closed = False

    @contextmanager
    def use(self, workspace: str) -> Iterator[WorkspaceStore]:
        real_path = os.path.realpath(workspace)
        with self._lock:
            slot = self._slots[real_path] = self._slots.pop(real_path, _Slot())
            slot.users += 1
        try:
            yield self._opened(slot, real_path, workspace)
        finally:
            with self._lock:
                slot.users -= 1
                self._close_idle()

    def publishers(self, workspace: str, paths: Iterable[bytes]) -> dict[bytes, tuple[str, ...]]:
        """The ids of the jobs that have published each path. Only staged backends tell."""
        with self.use(workspace) as store, store.lock:
            return {path: store.index.publishers.get(path, ()) for path in paths}

    def writers(self, workspace: str, paths: Iterable[bytes]) -> dict[bytes, str]:
        """Who published what is there now, in words with the job's id. It knows of earlier processes too."""
        root = os.fsencode(workspace) + b"/"
        with self.use(workspace) as store, store.lock:
            return {path: store.index.writer(path, entry_at(root + path)) for path in paths}

    def add_results(self, workspace: str, paths: Iterable[str]) -> None:
        """Counts files that no backend has published as steps' own, so that none of them stays at home."""
        results = set(map(os.fsencode, paths))
        with self.use(workspace) as store, store.lock:
            unknown = {path for path in results if path not in store.index.seen}
            unknown |= {folder for folder in folders_above(unknown) if folder not in store.index.seen}
            found = {path: entry_at(os.fsencode(workspace) + b"/" + path) for path in unknown}
            # With no ctime, the next scan still takes each in.
            store.index.record({p: now._replace(ctime_ns=0) for p, now in found.items() if now}, "the run")

    def remove_unneeded(self) -> None:
        """Deletes the indexes of workspaces that the journal has no job for."""
        known = {job.spec.workspace for job in self.jobs()}
        needed = {os.path.realpath(workspace) for workspace in known}
        with self._lock:
            if self._is_closed:
                return
            known = {job.spec.workspace for job in self.jobs()}  # with those that have just come
            for real_path, slot in list(self._slots.items()):
                if slot.users or real_path in needed or slot.spellings & known:
                    needed.add(real_path)
                elif store := self._slots.pop(real_path).store:
                    store.index.close()
            for path in set(self._home.indexes()) - set(map(self._home.index_path, needed)):
                remove_database(path)

    def close(self) -> None:
        """Also those in use, since the next controller may take the home. Their users get TransientError."""
        with self._lock:
            self._is_closed = True
            slots = list(self._slots.values())
        for slot in slots:
            with slot.opening:
                if slot.store:
                    with slot.store.lock:
                        slot.store.index.close()

    def _opened(self, slot: _Slot, real_path: str, workspace: str) -> WorkspaceStore:
        with slot.opening:
            if self._is_closed:
                raise TransientError("The controller is closing.")
            if slot.store is None:
                index = self._open_index(self._home.index_path(real_path))
                slot.store = WorkspaceStore(index, self)
            if workspace not in slot.spellings:
                with slot.store.lock:
                    self._adopt_version_1(slot.store.index, workspace)
                slot.spellings.add(workspace)
            return slot.store

    def _open_index(self, path: Path) -> Index:
        handed_out = max((job.progress.generation or 0 for job in self.jobs()), default=0)
        with os_errors_as(f"Cannot make {path.parent}", "Check its disk.", TransientError):
            path.parent.mkdir(exist_ok=True)
        try:
            return Index(path, handed_out)
        except Damaged:
            _discard(path)
            return Index(path, handed_out)

    def _adopt_version_1(self, index: Index, workspace: str) -> None:
        """Each backend used to keep an index in its own folder."""
        for path in self._home.version_1_indexes(workspace):
            try:
                with closing(Index(path)) as earlier:
                    index.absorb(earlier, _mirror_name(path.parent.name, workspace))
            except Damaged:
                _discard(path)
            else:
                remove_database(path)

    def _close_idle(self) -> None:
        if len(self._slots) <= IDLE_STORES:
            return
        busy = {job.spec.workspace for job in self.live_jobs()}
        idle = [path for path, slot in self._slots.items() if not (slot.users or slot.spellings & busy)]
        for path in idle[:-IDLE_STORES]:
            if store := self._slots.pop(path).store:
                store.index.close()


def _mirror_name(backend_folder: str, workspace: str) -> str:
    return f"{backend_folder}/{folder_name(workspace)}"


def _discard(path: Path) -> None:
    logger.warning("The index %s is damaged, so it is made anew from the workspace.", path)
    remove_database(path)
