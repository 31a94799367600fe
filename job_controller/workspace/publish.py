"""Moves a step's verified results into the workspace, in a way that a restart can complete."""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from job_controller.core.disk import SYNCED_SINGLY
from job_controller.workspace.appending import Base, put_together, tail_start
from job_controller.workspace.clashes import Clash, keep, move_to_free_place
from job_controller.workspace.index import Index
from job_controller.workspace.manifest import Manifest
from job_controller.workspace.paths import folders_above, join, matches, outermost, parent
from job_controller.workspace.plan import Attributes, PublishPlan, Tail, make_plan
from job_controller.workspace.scan import Entry, scan
from job_controller.workspace.situation import Situation
from job_controller.workspace.tree import Tree
from job_controller_agent.files.reads import ObservedReads
from job_controller_agent.files.walking import FILE, FOLDER

MOVED_WHOLE_FROM = 100
APPEND_TRIES = 5

Versions = dict[bytes, Entry | None]


@dataclass(frozen=True)
class Published:
    versions: Versions
    """Each path that was placed, removed or passed through, as it is now."""
    clashes: list[Clash]
    side_files: Sequence[bytes] = ()
    """Those of which a version is now under `kept`."""
    merged: frozenset[bytes] = frozenset()
    """Files that are now unlike the step's own copy, so that cannot serve the mirror."""
    unsynced: frozenset[bytes] = frozenset()
    """What has to be synced besides the staged files: folders that renames touched, and changed modes."""


@dataclass(frozen=True, kw_only=True)
class Publication:
    """The caller keeps other publications and scans of this workspace out, and handles OSError."""

    workspace: str
    index: Index
    manifest: Manifest
    staged: Path
    """Holds the manifest's files, on the workspace's file system."""
    kept: Path
    """Gets the step's versions of the paths that clash."""
    writer: str
    """The step, as a clash names it."""
    job_id: str = ""
    bases: Mapping[bytes, Base] = field(default_factory=dict)
    """What the step found in the files whose tails are added up. They need a folder beside `staged`."""
    reads: ObservedReads | None = None
    """What the step's view had, from its receipt."""
    outputs: Sequence[str] = ()
    """This and `stage` are as in its spec."""
    stage: str = ""
    umask: int | None = None
    """As in its spec."""
    other_spellings: Sequence[tuple[Manifest, Path]] = ()
    """The later parts of `split_by_spelling`, each with the folder that holds its files. All clash."""

    def plan(self, generation: int, disposable: Sequence[str]) -> PublishPlan:
        """`generation` is the index's at the step's stage-in."""
        with Tree(self.workspace) as workspace, Tree(self.staged) as staged:
            reads = self.reads if self.reads and self.reads.knows_found else None
            situation = Situation(
                workspace, staged, self.index, generation, disposable, self.bases, reads, self.manifest
            )
            outputs = set(map(os.fsencode, self.outputs))
            return make_plan(situation, 0o022 if self.umask is None else self.umask, outputs, self.stage)

    def carry_out(self, plan: PublishPlan) -> Published:
        """Safe to repeat with the same plan: each action looks whether it is still to do."""
        self.index.note_publisher({*self.manifest.written, *self.manifest.deleted, *plan.remove}, self.job_id)
        with Tree(self.workspace) as workspace, Tree(self.staged) as staged:
            versions: Versions = {}
            overtaken: list[bytes] = []
            new_modes = self._with_other_modes(staged)
            for path in sorted(plan.modes):
                if (now := workspace.entry(path)) and now.kind == FOLDER:
                    workspace.set_mode(path, now.mode | 0o700)
            for path in sorted(plan.remove, reverse=True):
                with suppress(FileNotFoundError):
                    if not _remove(workspace, path, plan.remove[path]):
                        continue
                versions[path] = None
            if len(plan.place) >= MOVED_WHOLE_FROM:
                for folder in outermost(plan.create):
                    versions |= self._place_whole(workspace, staged, folder, plan)
            moved = {path for path, entry in versions.items() if entry}
            for path in plan.create:
                # If somebody has put a file in its way, what belongs in the folder clashes below.
                with suppress(FileExistsError, NotADirectoryError, FileNotFoundError):
                    workspace.make_folder(path)
            for path, old in plan.replaced_side_files.items():
                if staged.entry(path) and _is_still(workspace.entry(path), old):
                    move_to_free_place(workspace, path, self.kept)
            tails = dict(plan.append)
            for path, replaced in plan.place.items():
                is_swapped = path in plan.replaced_side_files and not staged.entry(path)  # before a restart
                if path in moved or is_swapped or self._place(workspace, staged, path, replaced, versions):
                    continue
                # Across a restart, a sibling's tail can get in between the plan and the rename.
                if (start := tail_start(staged, self.bases, path)) is not None:
                    tails[path] = Tail(start, self.manifest.written[path].mode)
                else:
                    overtaken.append(path)
            for path, tail in tails.items():
                if not self._append(workspace, staged, path, tail, versions):
                    overtaken.append(path)
            for path, attributes in plan.adjust.items():
                if not _adjust(workspace, path, attributes, versions):
                    overtaken.append(path)
            self._close_folders(workspace, plan, versions)
            clashing = [*plan.clashes, *(path for path in overtaken if not matches(path, plan.disposable))]
            situation, written = Situation(workspace, staged, self.index), self.manifest.written
            clashes = [keep(situation, p, written.get(p), self.kept) for p in sorted(clashing)]
            for path in plan.kept_side_files:
                keep(situation, path, written[path], self.kept)
            clashes += self._keep_other_spellings(workspace)
        checksums = {path: self.manifest.written[path].sha256 or "" for path in plan.place.keys() - tails}
        news = {path: entry for path, entry in versions.items() if self.index.seen.get(path) != entry}
        self.index.record(news, self.writer, checksums)
        if plan.new_side_files:
            self.index.note_side_files(plan.new_side_files, self.stage)
        merged = frozenset((*tails, *plan.adjust))
        side_files = sorted({*plan.kept_side_files, *plan.replaced_side_files}.difference(clashing))
        places = [*(c.kept for c in clashes if c.kept), *(self.kept / os.fsdecode(p) for p in side_files)]
        kept = [os.fsencode(os.path.relpath(place, self.workspace)) for place in places]
        folders = {*plan.create, *plan.modes, *folders_above(kept)}
        folders |= set(map(parent, (*folders, *plan.remove, *plan.place, *plan.append)))
        unsynced = frozenset((*folders, *merged, *new_modes.intersection(plan.place)))
        return Published(versions, clashes, side_files, merged, unsynced)

    def _with_other_modes(self, staged: Tree) -> set[bytes]:
        """Staged files that are yet to get their modes. Of many, all are synced anyway."""
        files = self.manifest.files
        if len(files) > SYNCED_SINGLY:
            return set(files)
        return {p for p in files if (own := staged.entry(p)) and own.mode != self.manifest.written[p].mode}

    def _append(self, workspace: Tree, staged: Tree, path: bytes, tail: Tail, versions: Versions) -> bool:
        """To the file as it is now, which after a restart may hold more tails than were planned with."""
        if staged.entry(path) is None:
            return self._place(workspace, staged, path, None, versions)
        for _ in range(APPEND_TRIES):
            now = workspace.entry(path)
            if now is None or now.kind != FILE:
                return False
            staged.set_mode(path, 0o600)
            put_together(workspace, staged, path, tail.start, self.staged.with_name("tails"))
            if self._place(workspace, staged, path, now, versions, tail.mode):
                return True
        return False

    def _place_whole(
        self, workspace: Tree, staged: Tree, folder: bytes, plan: PublishPlan
    ) -> dict[bytes, Entry]:
        """Moves a new folder by one rename, if all in it is to be published. Returns the files moved."""
        own = staged.entry(folder)
        if own is None or own.kind != FOLDER or folder not in plan.modes or workspace.entry(folder):
            return {}
        inside, unreadable = scan(os.path.join(self.staged, os.fsdecode(folder)))
        found = {join(folder, name): entry for name, entry in inside.items()}
        is_planned = all(p in (plan.modes if e.kind == FOLDER else plan.place) for p, e in found.items())
        if unreadable or not is_planned:
            return {}
        files = {path: entry for path, entry in found.items() if entry.kind != FOLDER}
        for path, entry in files.items():
            if entry.mode != (mode := self.manifest.written[path].mode):
                staged.set_mode(path, mode)
                files[path] = staged.entry(path) or entry
        try:
            # Folders only inherit a shared folder's setgid bit if they are made in it.
            if os.fstat(workspace.locate(folder)[0]).st_mode & stat.S_ISGID:
                return {}
            staged.move_to(workspace, folder)
        except OSError:
            return {}  # file by file, what is in the way is dealt with or reported
        staged.forget()
        return files

    def _place(
        self,
        workspace: Tree,
        staged: Tree,
        path: bytes,
        replaced: Entry | None,
        versions: Versions,
        mode: int | None = None,
    ) -> bool:
        own = staged.entry(path)
        if own is None:
            if os.path.lexists(self.kept / os.fsdecode(path)):
                return False
            # It was placed before a restart, and may have been edited since. With no ctime it counts as
            # the step's, and the next scan still takes it in.
            if (now := workspace.entry(path)) and now != self.index.seen.get(path):
                self.index.record({path: now._replace(ctime_ns=0)}, self.writer)
            return True
        mode = self.manifest.written[path].mode if mode is None else mode
        if own.mode != mode:
            staged.set_mode(path, mode)
        if not _is_still(workspace.entry(path), replaced):
            return False
        try:
            staged.move_to(workspace, path)
        except (NotADirectoryError, IsADirectoryError, FileNotFoundError):
            return False
        now = workspace.entry(path)
        if now and (now.inode, now.size, now.mtime_ns) == (own.inode, own.size, own.mtime_ns):
            versions[path] = now
        return True

    def _close_folders(self, workspace: Tree, plan: PublishPlan, versions: Versions) -> None:
        passed = folders_above((*plan.place, *plan.append, *plan.create, *plan.modes))
        for path in sorted({*passed, *plan.create, *plan.modes}, reverse=True):
            if (now := workspace.entry(path)) and now.kind == FOLDER:
                if path in plan.modes:
                    workspace.set_mode(path, plan.modes[path])
                versions[path] = Entry(FOLDER, plan.modes.get(path, now.mode))

    def _keep_other_spellings(self, workspace: Tree) -> Iterator[Clash]:
        for manifest, folder in self.other_spellings:
            with Tree(folder) as staged:
                situation = Situation(workspace, staged, self.index)
                for path in sorted({*outermost(manifest.written), *manifest.files}):
                    clash = keep(situation, path, manifest.written[path], self.kept)
                    yield replace(clash, other_spelling=clash.other_spelling or path)


def _adjust(workspace: Tree, path: bytes, wanted: Attributes, versions: Versions) -> bool:
    now = workspace.entry(path)
    if now is None or (now.inode, now.size) != (wanted.of.inode, wanted.of.size):
        return False
    if now.mtime_ns not in (wanted.of.mtime_ns, wanted.mtime_ns):
        return False
    if now.mtime_ns != wanted.mtime_ns:
        folder, name = workspace.locate(path)
        os.utime(name, ns=(wanted.mtime_ns, wanted.mtime_ns), dir_fd=folder, follow_symlinks=False)
    workspace.set_mode(path, wanted.mode)
    versions[path] = workspace.entry(path)
    return True


def _remove(workspace: Tree, path: bytes, expected: Entry) -> bool:
    now = workspace.entry(path)
    if now is None:
        return True
    folder, name = workspace.locate(path)
    if now.kind == expected.kind == FOLDER:
        try:
            os.rmdir(name, dir_fd=folder)
        except OSError as error:
            # Somebody has just written there, or NFS keeps a removed file that is still open.
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST, errno.EBUSY):
                raise
            return False
        return True
    if not _is_still(now, expected):
        return False
    os.unlink(name, dir_fd=folder)
    return True


def _is_still(now: Entry | None, planned: Entry | None) -> bool:
    """Bar the ctime, which our own removal of another name of the same file changes."""
    return (now and now._replace(ctime_ns=0)) == (planned and planned._replace(ctime_ns=0))
