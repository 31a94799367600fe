"""The default view: a private copy of the mirror, on the shared disk.

A step leaves its copy in views/ for a later one. A copy is taken and put back by one rename, so it has one
user at a time, and one whose step crashed goes with that job's folder.
"""

import os
from contextlib import suppress
from itertools import accumulate, chain
from typing import Collection, Iterable, List, Mapping, Optional, Sequence, Set

from job_controller_agent.files import records
from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import read_file, write_file
from job_controller_agent.files.globs import matches
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.reads import FoundVersions, ObservedReads
from job_controller_agent.files.receipts import version_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import Found
from job_controller_agent.node.changes import (
    CTIME,
    Changes,
    Listing,
    decode_listing,
    encode_listing,
    inode_of,
    is_folder,
    of_kind,
    relist,
    size_of,
    time_of,
    with_folders_above,
)
from job_controller_agent.node.inputs import read_changes
from job_controller_agent.node.large_files import LargeFiles
from job_controller_agent.node.observer import Observer
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.stand_ins import StandIns
from job_controller_agent.node.step import Problem, Step
from job_controller_agent.node.tree_copy import TreeCopy
from job_controller_agent.node.view import Mount, View

_STATE_VERSION = "1"


class PrivateCopy(View):
    name = "copy"

    def __init__(self, step: Step) -> None:
        super().__init__(step, ".")
        self._views = f"{step.job.spec.workspace_folder}/views/idle"
        self._worker = f"-{HOST}-{step.job.scheduler.batch_id}-"
        self._position = 0
        """The copy has all that the list of changes names up to here."""
        self.large = LargeFiles(step)
        self._stand_ins = StandIns(step, self.copy)
        self._observer: Optional[Observer] = None
        self._unobserved = ""
        self._is_mounted = True
        """Then no hard link can lead out of it, and no other node can reach it by the step's path."""
        self._absent = {f"{step.folder}/absent": step.spec.absent_cure}

    def prepare(self) -> None:
        step = self.step
        if step.spec.mpi or step.job.scheduler.node_starter():
            self._unobserved = "its tasks may run on other nodes"
        placed = self._fill()
        self.large.keep_only(self.copy.linked)
        self._stand_ins.place(self._absent, can_watch=not self._unobserved)
        self.bases = list(self._describe_bases())
        self._write_down(placed)
        self._observe("usual-" * step.spec.mounts_view)

    def mounts(self, place: str) -> List[Mount]:
        lent = (os.fsdecode(path[1:]) for path in sorted(self.large.read_only))
        out = self.step.out
        return [Mount(out, place), *(Mount(out + path, place + path, False) for path in lent)]

    def move(self, place: str) -> None:
        """For a step that can have no mounts, and finds its view at that path."""
        self._is_mounted = False
        placed = self._copy_anew(self.large.read_only)
        self._stand_ins.follow_workspace_to([place, os.path.realpath(self.step.out), self.step.out])
        self._write_down(placed)
        if self.step.spec.mounts_view:
            self.end()
            self._observe("")

    def end(self) -> None:
        if self._observer:
            self._observer.close()

    def changes(self) -> Changes:
        self._stand_ins.check_use(self._observer.listed if self._observer else ())
        changes = super().changes()
        self._check_that_step_wrote(changes)
        return changes

    def describe_reads(self, changes: Changes) -> Iterable[bytes]:
        observer = self._observer
        used = dict.fromkeys(chain(observer.opened if observer else (), changes.written, changes.deleted))
        for path in (b".", *self._stand_ins.paths):
            used.pop(path, None)
        found = FoundVersions.of(self.copy.listing, used)
        listed = {folder[2:] for folder in observer.listed} if observer else set()
        gap = self._unobserved or (observer.gap if observer else "")
        yield from ObservedReads(found, listed, gap).records()
        yield from (b"holds_path=" + path for path in self._stand_ins.holding_other_path(changes))

    def keep(self, changes: Changes) -> None:
        """Afterwards TRY/out holds only the results."""
        dropped = {*changes.written, *self.copy.linked, *self._stand_ins.paths}
        unchanged = (version for path, version in self.after.items() if path not in dropped)
        worth = accumulate(1 + (size_of(version) >> 16) for version in unchanged)
        if not any(total > len(changes.written) + 8 for total in worth):
            return  # a new copy costs less than taking this one apart
        folder, out = self.step.try_folder, os.fsencode(self.step.out)
        results, kept = os.fsencode(f"{folder}/results"), f"{folder}/kept"
        paths = with_folders_above(changes.written)
        try:
            for path in paths:
                if is_folder(self.after[path]):
                    os.mkdir(results + path[1:])
                else:
                    os.link(out + path[1:], results + path[1:], follow_symlinks=False)
            os.mkdir(kept)
            os.chmod(out, os.stat(out).st_mode | 0o700)
            os.unlink(f"{folder}/scope")
            os.rename(out, f"{kept}/tree")
        except OSError:
            remove_tree(results)
            return
        os.rename(results, out)
        with suppress(OSError):
            self._put_back(kept, [*paths, *self.copy.linked, *self._stand_ins.paths], changes.deleted)
        remove_tree(kept)

    def explain(self, exit_code: int) -> None:
        self.large.explain(exit_code)

    def _fill(self) -> Sequence[bytes]:
        def choose(files: Sequence[Found]) -> Mapping[bytes, bytes]:
            files = [found for found in files if not matches(found[0][2:], self.step.spec.continue_from)]
            return self.large.choose(files, may_share=not self._unobserved)

        outdated = self._take_idle_copy()
        if outdated is not None:
            with suppress(OSError):
                return self.copy.update(outdated, choose)
            remove_tree(self.step.out)
        self.copy.listing, self.copy.linked, self._position = {}, [], self.step.spec.changes_to
        return self.copy.update([], choose)

    def _copy_anew(self, linked: Collection[bytes]) -> Sequence[bytes]:
        self.copy.linked = [path for path in self.copy.linked if path not in linked]
        placed = self.copy.update(linked) if linked else []
        self.large.keep_only(self.copy.linked)
        return placed

    def _write_down(self, placed: Sequence[bytes]) -> None:
        lines = [b" %s %s\n" % (inode_of(self.copy.listing[path]), path) for path in self.copy.linked]
        if lines or os.path.exists(f"{self.step.try_folder}/lent"):
            write_file(f"{self.step.try_folder}/lent", b"".join(lines))
        super()._write_down(placed)

    def _observe(self, form: str) -> None:
        """From the launcher's first act on: a runtime opens the folders that it binds."""
        if self._unobserved:
            return
        folders = of_kind(self.copy.listing, b"d")
        first_file = os.fsencode(f"{self.step.folder}/step/{form}environment")
        out = os.fsencode(self.step.out)
        self._observer = Observer(out, folders, first_file, self.large.shared, self.large.on_event)
        if self._observer.gap and self.large.shared:
            self._write_down(self._copy_anew(self.large.shared))

    def _list_after(self) -> Listing:
        touched = self._observer.touched if self._observer and self._is_mounted else None
        with suppress(OSError):
            listing = touched is not None and relist(os.fsencode(self.step.out), self.copy.listing, touched)
            if listing:
                return listing
        return super()._list_after()

    def _settle(self) -> Iterable[bytes]:
        """A result must be a file of its own."""
        self._stand_ins.settle(self.after)
        out, before = os.fsencode(self.step.out), self.copy.listing
        linked = {inode_of(before[path]): path for path in self.copy.linked}
        unchanged = set(self.copy.linked)
        saw_all = bool(self._observer and not self._observer.gap)
        for path in [path for path in self.after if inode_of(self.after[path]) in linked] if linked else ():
            original, place = linked[inode_of(self.after[path])], out + path[1:]
            was_changed = original in self.large.shared and self.large.was_changed(original, place, saw_all)
            if was_changed or path != original:
                unchanged.discard(path)
                if self.after[path].startswith(b"f") and os.lstat(place).st_nlink > 1:
                    copy_file(place, out + b".moving")
                    with self.copy.changing(path, self.after):
                        os.rename(out + b".moving", place)
        return unchanged

    def _take_idle_copy(self) -> Optional[Set[bytes]]:
        """Into TRY/out. Gives the paths in which it may differ from the mirror."""
        names: List[str] = []
        with suppress(OSError):
            names = os.listdir(self._views)
        # A worker takes its own again, and else the newest. Steps that start together then spread out.
        newest = max(names, default="")
        names.sort(key=lambda n: (self._worker not in n, n.endswith(".lacking"), n != newest, os.urandom(4)))
        taken = f"{self.step.try_folder}/taken"
        for name in names:
            try:
                os.rename(f"{self._views}/{name}", taken)
            except OSError:
                continue
            try:
                return self._take_over(taken)
            except (OSError, ValueError):
                return None
            finally:
                remove_tree(taken)
        return None

    def _take_over(self, taken: str) -> Optional[Set[bytes]]:
        head, outdated, listing = read_file(f"{taken}/state").split(b"\0\0")
        version, epoch, position = os.fsdecode(head).split()
        if (version, epoch) != (_STATE_VERSION, self.step.spec.epoch):
            return None
        self.copy.listing, tree = decode_listing(listing), os.fsencode(f"{taken}/tree")
        # A purge shows in a folder's mtime. Opening it also makes NFS forget what it knew of this copy.
        for path in of_kind(self.copy.listing, b"d"):
            descriptor = os.open(tree + path[1:], os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            found = version_of(os.fstat(descriptor))
            os.close(descriptor)
            if found.split()[1:4:2] != self.copy.listing[path].split()[1:4:2]:
                return None
            self.copy.listing[path] = found
        changed = read_changes(self.step, int(position))
        self._position = max(int(position), self.step.spec.changes_to)
        os.rename(tree, self.step.out)
        return {*outdated.split(b"\0"), *changed}

    def _put_back(self, kept: str, touched: Sequence[bytes], deleted: Sequence[bytes]) -> None:
        """No file of an idle copy may be another name of a result, or of a file of the mirror."""
        copy = TreeCopy(self.step.job.mirror, f"{kept}/tree")
        copy.listing = self.after
        paths = with_folders_above(path for path in touched if path in self.after)
        folders = {path for path in paths if is_folder(self.after[path])}
        for path in paths:
            copy.open_folder(path) if path in folders else copy.remove(path)
        for path in folders:
            copy.record(path)
        head = f"{_STATE_VERSION} {self.step.spec.epoch} {self._position}".encode()
        parts = (head + b"\0", records.joined([*paths, *deleted]), encode_listing(copy.listing))
        write_file(f"{kept}/state", b"\0".join(parts))
        os.makedirs(self._views, exist_ok=True)
        # The name is new, so no NFS client has it cached. Copies that lack large files are taken last.
        name = f"{self._position:015}{self._worker}{self.step.id}.{self.step.try_number}"
        os.rename(kept, f"{self._views}/{name}" + ".lacking" * bool(self.copy.linked))

    def _check_that_step_wrote(self, changes: Changes) -> None:
        """An idle copy's files are not looked at when it is taken. A changed one that was used shows now."""
        if self.step.spec.mpi or not os.path.exists(f"{self.step.try_folder}/scope"):
            return  # other nodes have other clocks
        began = os.stat(f"{self.step.try_folder}/scope").st_ctime_ns
        for path, sha256 in changes.checksums.items():
            known, found = self.copy.listing.get(path, b""), changes.written[path]
            if inode_of(known) != inode_of(found) or time_of(found, CTIME) >= began:
                continue
            with suppress(OSError):
                if checksum(os.open(os.fsencode(self.step.job.mirror) + path[1:], os.O_RDONLY)) == sha256:
                    continue
            raise Problem(
                f"Somebody changed {os.fsdecode(path[2:])} in an idle copy of the workspace under "
                f"{self._views}, and the step got that copy. So nothing is published. Run the step again."
            )
