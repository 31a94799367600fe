"""Decides what publishing a manifest does to the workspace, and what clashes. No I/O of its own."""

from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from job_controller.workspace.index import Past
from job_controller.workspace.manifest import Manifest, Written
from job_controller.workspace.paths import folders_above, join, outermost, parent
from job_controller.workspace.scan import Entry, staged_mode
from job_controller_agent.files.walking import FILE, FOLDER

NEW_FILE_MODE = 0o644
"""What a step's umask gives."""


class Situation(Protocol):
    """The workspace as it is now, seen from one step."""

    def entry(self, path: bytes) -> Entry | None: ...

    def names(self, folder: bytes) -> list[bytes]: ...

    def changed(self, path: bytes, now: Entry | None) -> bool:
        """Since the step's stage-in."""

    def is_disposable(self, path: bytes) -> bool: ...

    def equals_staged(self, path: bytes, now: Entry) -> bool: ...

    def staged_entry(self, path: bytes) -> Entry | None: ...

    def seen(self, path: bytes) -> Past | None:
        """The version at the step's stage-in, if that is known."""

    def may_extend(self, path: bytes, seen: Past) -> bool:
        """False if the step's file does not begin with that version, or is new and shows no `>>`."""

    def tail_start(self, path: bytes) -> int | None:
        """For a file of the `append` setting that the step only added to: the size at which it found it."""

    def is_refresh(self, path: bytes, now: Entry) -> bool:
        """The step's file differs from the workspace's only in what it caches."""


class Tail(NamedTuple):
    start: int
    mode: int


class Attributes(NamedTuple):
    """Those that a step changed in a file whose bytes the workspace has already."""

    of: Entry
    mode: int
    mtime_ns: int


@dataclass
class Plan:
    remove: dict[bytes, Entry] = field(default_factory=dict)
    create: list[bytes] = field(default_factory=list)
    """Folders."""
    place: dict[bytes, Entry | None] = field(default_factory=dict)
    """The step's files and links, with the version that each replaces."""
    modes: dict[bytes, int] = field(default_factory=dict)
    """Of folders, at the end. Until then these are writable."""
    clashes: list[bytes] = field(default_factory=list)
    append: dict[bytes, Tail] = field(default_factory=dict)
    adjust: dict[bytes, Attributes] = field(default_factory=dict)
    equal: list[bytes] = field(default_factory=list)
    """Somebody else wrote the same bytes. Those that may have been appended are clashes too."""


def make_plan(manifest: Manifest, situation: Situation) -> Plan:
    return _Planner(manifest, situation).plan


def _merged_mode(seen: Entry | None, now: Entry, written: Written) -> int:
    """The workspace's mode, but for the bits that the step changed."""
    changed = written.mode ^ (staged_mode(FILE, seen.mode) if seen else NEW_FILE_MODE)
    return now.mode & ~changed | written.mode & changed


class _Planner:
    def __init__(self, manifest: Manifest, situation: Situation) -> None:
        self.plan = Plan()
        self._written = manifest.written
        self._situation = situation
        self._folders = folders_above(manifest.written)
        self._folders |= {path for path, written in manifest.written.items() if written.kind == FOLDER}
        self._created: set[bytes] = set()
        self._blocked: set[bytes] = set()

        # A file in the place of a folder means that the step removed the folder.
        roots = outermost({*manifest.deleted, *manifest.files})
        absent = {
            folder for folder in sorted(set(map(parent, roots))) if folder and not situation.entry(folder)
        }
        for root in roots:
            if parent(root) not in absent:
                self._clear(root)
        for path in sorted({*self._folders, *manifest.written}):
            self._write(path)
        self._unlock_folders()

    def _may_replace(self, path: bytes, now: Entry | None) -> bool:
        return not self._situation.changed(path, now) or self._situation.is_disposable(path)

    def _clear(self, root: bytes) -> None:
        found = []
        waiting = [root]
        while waiting:
            path = waiting.pop()
            if entry := self._situation.entry(path):
                found.append((path, entry))
                if entry.kind == FOLDER:
                    waiting += (join(path, name) for name in self._situation.names(path))
        occupied = set()
        for path, entry in reversed(found):
            rewritten = path in self._folders or (entry.kind != FOLDER and path in self._written)
            if not rewritten and path not in occupied and self._may_replace(path, entry):
                self.plan.remove[path] = entry
                continue
            occupied.add(parent(path))
            if not rewritten and entry.kind != FOLDER:
                self.plan.clashes.append(path)

    def _write(self, path: bytes) -> None:
        written = self._written.get(path)
        if parent(path) in self._blocked:
            self._blocked.add(path)
            if path not in self._folders:
                self.plan.clashes.append(path)
            return
        gone = path in self.plan.remove or parent(path) in self._created
        now = None if gone else self._situation.entry(path)
        if path in self._folders:
            self._write_folder(path, written, now)
        elif now is not None and now.kind == FOLDER:
            self.plan.clashes.append(path)
        elif now is not None and (tail := self._tail(path, now)):
            self.plan.append[path] = tail
        elif now is not None and self._situation.is_refresh(path, now):
            return
        elif path in self.plan.remove or self._may_replace(path, now):
            self.plan.place[path] = now
        elif now is not None and self._situation.equals_staged(path, now):
            self._write_equal(path, now)
        else:
            self.plan.clashes.append(path)

    def _tail(self, path: bytes, now: Entry) -> Tail | None:
        start = self._situation.tail_start(path) if now.kind == FILE else None
        if start is None or (start == now.size and not self._situation.changed(path, now)):
            return None
        seen = self._situation.seen(path)
        return Tail(start, _merged_mode(seen.entry if seen else now, now, self._written[path]))

    def _write_equal(self, path: bytes, now: Entry) -> None:
        self.plan.equal.append(path)
        if now.kind != FILE:
            return
        seen, written = self._situation.seen(path), self._written[path]
        if seen is None:
            if now.size or written.mode != now.mode:
                self.plan.clashes.append(path)
            return
        old = seen.entry if seen.entry and seen.entry.kind == FILE else None
        has_grown = now.size > (old.size if old else 0)
        # Nobody appends to a read-only file, such as one of git's objects.
        if has_grown and now.mode & 0o222 and self._situation.may_extend(path, seen):
            self.plan.clashes.append(path)
            return
        own = self._situation.staged_entry(path)
        mtime_ns = own.mtime_ns if own and old and now.mtime_ns == old.mtime_ns else now.mtime_ns
        mode = _merged_mode(old, now, written)
        if (mode, mtime_ns) != (now.mode, now.mtime_ns):
            self.plan.adjust[path] = Attributes(now, mode, mtime_ns)

    def _write_folder(self, path: bytes, written: Written | None, now: Entry | None) -> None:
        if now is not None and now.kind == FOLDER:
            differs = written and written.mode != staged_mode(FOLDER, now.mode)
            if written and differs and not self._situation.changed(path, now):
                self.plan.modes[path] = written.mode
            return
        if now is not None:
            if written is None or not self._may_replace(path, now):
                self._blocked.add(path)
                self.plan.clashes.append(path)
                return
            self.plan.remove[path] = now
        self._created.add(path)
        self.plan.create.append(path)
        if written:
            self.plan.modes[path] = written.mode

    def _unlock_folders(self) -> None:
        """A read-only folder is opened up while it is worked in, and gets its mode back."""
        plan = self.plan
        touched = {parent(path) for path in (*plan.remove, *plan.create, *plan.place, *plan.append)}
        for folder in sorted(touched - self._created - {b""}):
            now = self._situation.entry(folder)
            if now is not None and now.mode & 0o700 != 0o700:
                self.plan.modes.setdefault(folder, now.mode)
