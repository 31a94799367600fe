"""Moves a step's verified results into the workspace, in a way that a restart can complete."""

import errno
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from job_controller.workspace.index import Index
from job_controller.workspace.manifest import Manifest
from job_controller.workspace.paths import folders_above, join, matches, outermost, parent, show
from job_controller.workspace.plan import Plan, make_plan
from job_controller.workspace.scan import FILE, FOLDER, LINK, Entry, checksum, scan
from job_controller.workspace.tree import Tree

MOVED_WHOLE_FROM = 100


@dataclass(frozen=True)
class Clash:
    path: bytes
    other_writer: str
    kept: Path | None
    """Where the step's version is. None if the step had deleted the path, or made a folder of it."""

    def describe(self) -> str:
        other = self.other_writer or "the engine or a step on another backend"
        own = f"this step's is kept as {self.kept}" if self.kept else "this step had removed it"
        return (
            f"Clash on {show(self.path)}: {other} changed it after this step's stage-in. "
            f"The workspace's version stays; {own}."
        )


@dataclass(frozen=True)
class Published:
    versions: dict[bytes, Entry | None]
    """Each path that was placed, removed or passed through, as it is now."""
    clashes: list[Clash]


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

    def plan(self, generation: int, disposable: Sequence[str]) -> Plan:
        """`generation` is the index's at the step's stage-in."""
        with Tree(self.workspace) as workspace, Tree(self.staged) as staged:
            return make_plan(self.manifest, _OnDisk(workspace, staged, self.index, generation, disposable))

    def carry_out(self, plan: Plan) -> Published:
        """Safe to repeat with the same plan: each action looks whether it is still to do."""
        with Tree(self.workspace) as workspace, Tree(self.staged) as staged:
            versions: dict[bytes, Entry | None] = {}
            clashing = list(plan.clashes)
            for path in sorted(plan.modes):
                if (now := workspace.entry(path)) and now.kind == FOLDER:
                    workspace.set_mode(path, now.mode | 0o700)
            for path in sorted(plan.remove, reverse=True):
                if _remove(workspace, path, plan.remove[path]):
                    versions[path] = None
            if len(plan.place) >= MOVED_WHOLE_FROM:
                for folder in outermost(plan.create):
                    versions |= self._place_whole(workspace, staged, folder, plan)
            moved = {path for path, entry in versions.items() if entry}
            for path in plan.create:
                # If somebody has put a file in its way, what belongs in the folder clashes below.
                with suppress(FileExistsError, NotADirectoryError, FileNotFoundError):
                    workspace.make_folder(path)
            for path, replaced in plan.place.items():
                if path not in moved and not self._place(workspace, staged, path, replaced, versions):
                    clashing.append(path)
            self._close_folders(workspace, plan, versions)
            clashes = [self._keep(workspace, staged, path) for path in sorted(clashing)]
        checksums = {path: self.manifest.written[path].sha256 or "" for path in plan.place}
        news = {path: entry for path, entry in versions.items() if self.index.seen.get(path) != entry}
        self.index.record(news, self.writer, checksums)
        return Published(versions, clashes)

    def _place_whole(self, workspace: Tree, staged: Tree, folder: bytes, plan: Plan) -> dict[bytes, Entry]:
        """Moves a new folder by one rename, if all in it is to be published. Returns the files moved."""
        own = staged.entry(folder)
        if own is None or own.kind != FOLDER or folder not in plan.modes or workspace.entry(folder):
            return {}
        inside, unreadable = scan(os.path.join(self.staged, os.fsdecode(folder)))
        found = {join(folder, name): entry for name, entry in inside.items()}
        if unreadable or not all(
            p in (plan.modes if e.kind == FOLDER else plan.place) for p, e in found.items()
        ):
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
        versions: dict[bytes, Entry | None],
    ) -> bool:
        own = staged.entry(path)
        if own is None:
            # It was placed or kept before a restart. The next scan takes it in.
            return not os.path.lexists(self.kept / os.fsdecode(path))
        if own.mode != (mode := self.manifest.written[path].mode):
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

    def _close_folders(self, workspace: Tree, plan: Plan, versions: dict[bytes, Entry | None]) -> None:
        passed = folders_above((*plan.place, *plan.create, *plan.modes))
        for path in sorted({*passed, *plan.create, *plan.modes}, reverse=True):
            if (now := workspace.entry(path)) and now.kind == FOLDER:
                if path in plan.modes:
                    workspace.set_mode(path, plan.modes[path])
                versions[path] = Entry(FOLDER, plan.modes.get(path, now.mode))

    def _keep(self, workspace: Tree, staged: Tree, path: bytes) -> Clash:
        other = self.index.writer(path, workspace.entry(path))
        written = self.manifest.written.get(path)
        if written is None or written.kind == FOLDER:
            return Clash(path, other, None)
        if staged.entry(path):
            self.kept.mkdir(exist_ok=True)
            with Tree(self.kept) as kept:
                kept.make_folders(parent(path))
                staged.set_mode(path, written.mode)
                staged.move_to(kept, path)
        return Clash(path, other, self.kept / os.fsdecode(path))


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


@dataclass(frozen=True)
class _OnDisk:
    workspace: Tree
    staged: Tree
    index: Index
    generation: int
    disposable: Sequence[str]
    entries: dict[bytes, Entry | None] = field(default_factory=dict)

    def entry(self, path: bytes) -> Entry | None:
        if path not in self.entries:
            self.entries[path] = self.workspace.entry(path)
        return self.entries[path]

    def names(self, folder: bytes) -> list[bytes]:
        return self.workspace.names(folder)

    def changed(self, path: bytes, now: Entry | None) -> bool:
        return self.index.changed_since(self.generation, path, now)

    def is_disposable(self, path: bytes) -> bool:
        return matches(path, self.disposable)

    def equals_staged(self, path: bytes, now: Entry) -> bool:
        own = self.staged.entry(path)
        if own is None or (own.kind, own.size) != (now.kind, now.size):
            return False
        if now.kind == LINK:
            return self.workspace.link_target(path) == self.staged.link_target(path)
        try:
            return now.kind == FILE and checksum(self.workspace.open(path)) == checksum(
                self.staged.open(path)
            )
        except PermissionError:
            return False


def plan_to_json(plan: Plan) -> dict[str, Any]:
    return {
        "remove": {os.fsdecode(path): entry for path, entry in plan.remove.items()},
        "create": [os.fsdecode(path) for path in plan.create],
        "place": {os.fsdecode(path): entry for path, entry in plan.place.items()},
        "modes": {os.fsdecode(path): mode for path, mode in plan.modes.items()},
        "clashes": [os.fsdecode(path) for path in plan.clashes],
    }


def plan_from_json(stored: dict[str, Any]) -> Plan:
    return Plan(
        remove={os.fsencode(path): Entry(*entry) for path, entry in stored["remove"].items()},
        create=[os.fsencode(path) for path in stored["create"]],
        place={os.fsencode(path): Entry(*old) if old else None for path, old in stored["place"].items()},
        modes={os.fsencode(path): mode for path, mode in stored["modes"].items()},
        clashes=[os.fsencode(path) for path in stored["clashes"]],
    )
