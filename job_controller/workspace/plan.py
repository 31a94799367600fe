"""Decides what publishing a manifest does to the workspace, and what clashes. No I/O of its own."""

import os
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from job_controller.workspace.appending import tail_start
from job_controller.workspace.manifest import Written
from job_controller.workspace.paths import ancestors, folders_above, join, outermost, parent
from job_controller.workspace.scan import Entry, staged_mode
from job_controller.workspace.situation import Situation
from job_controller_agent.files.walking import FILE, FOLDER


class Tail(NamedTuple):
    start: int
    mode: int


class Attributes(NamedTuple):
    """Those that a step changed in a file whose bytes the workspace has already."""

    of: Entry
    mode: int
    mtime_ns: int


@dataclass
class PublishPlan:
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
    new_side_files: list[bytes] = field(default_factory=list)
    """Files that the step's view lacked, and that the workflow does not declare."""
    kept_side_files: list[bytes] = field(default_factory=list)
    """Side files for which the workspace has another step's version. They fail no step."""
    replaced_side_files: dict[bytes, Entry] = field(default_factory=dict)
    """An earlier step's versions, which are kept before those in `place` come."""
    disposable: list[str] = field(default_factory=list)
    """What somebody does to these paths after the planning counts as done after the publishing."""


def make_plan(situation: Situation, umask: int, outputs: Set[bytes], stage: str) -> PublishPlan:
    """Where the workflow names a step's `outputs`, any other new file is a side file."""
    plan = _Planner(situation, umask).plan
    if outputs:
        _sort_out_side_files(plan, situation, outputs, stage)
    return plan


def _sort_out_side_files(plan: PublishPlan, situation: Situation, outputs: Set[bytes], stage: str) -> None:
    """A later step of the stage finds such a file, which stays a side file for it."""
    index, written = situation.index, situation.manifest.written
    for path in (*plan.place, *plan.clashes):
        if path not in written or written[path].kind == FOLDER or situation.is_disposable(path):
            continue
        if not outputs.isdisjoint((path, *ancestors(path))):
            continue
        seen = situation.seen(path)
        is_new = seen is not None and seen.entry is None
        now = plan.place[path] if path in plan.place else situation.entry(path)
        is_a_steps = now and now.kind != FOLDER and index.writer(path, now)
        stages = index.side_file_stages(path) if is_a_steps else ()
        if is_new and (stages or path in plan.place):
            plan.new_side_files.append(path)
        if now is None or not (stage in stages or (is_new and stages)):
            continue
        if path not in plan.place:
            plan.kept_side_files.append(path)
        elif not (seen and situation.extends(path, seen)):
            plan.replaced_side_files[path], plan.place[path] = now, None
    plan.clashes = sorted(set(plan.clashes).difference(plan.kept_side_files))


def _merged_mode(seen: Entry | None, now: Entry, written: Written, umask: int) -> int:
    """The workspace's mode, but for the bits that the step changed."""
    changed = written.mode ^ (staged_mode(FILE, seen.mode) if seen else 0o666 & ~umask)
    return now.mode & ~changed | written.mode & changed


class _Planner:
    def __init__(self, situation: Situation, umask: int) -> None:
        manifest, self._umask = situation.manifest, umask
        self.plan = PublishPlan(disposable=list(situation.disposable))
        self._written = manifest.written
        self._situation = situation
        self._folders = folders_above(manifest.written)
        self._folders |= {path for path, written in manifest.written.items() if written.kind == FOLDER}
        self._created: set[bytes] = set()
        self._blocked: set[bytes] = set()

        # A file in the place of a folder means that the step removed the folder.
        roots = outermost({*manifest.deleted, *manifest.files})
        counts = Counter(map(parent, roots))
        absent = {each for each in sorted(counts) if each and not situation.entry(each)}
        self._empty = {
            each for each in counts.keys() - absent if counts[each] > 100 and situation.is_empty(each)
        }
        absent |= self._empty
        for root in roots:
            if parent(root) not in absent and not situation.was_never_sent(root):
                self._clear(root)
        for path in sorted({*self._folders, *manifest.written}):
            self._write(path)
        self.plan.clashes += situation.removed_by_both()
        self._unlock_folders()

    def _may_replace(self, path: bytes, now: Entry | None) -> bool:
        return not self._situation.changed(path, now) or self._situation.is_disposable(path)

    def _must_stay(self, path: bytes) -> bool:
        """Although the step has removed its folder."""
        return self._situation.stayed_at_home(path) and not self._situation.is_disposable(path)

    def _clear(self, root: bytes) -> None:
        found = []
        waiting = [root]
        while waiting:
            path = waiting.pop()
            if entry := self._situation.entry(path):
                found.append((path, entry))
                if entry.kind == FOLDER and not self._must_stay(path):
                    waiting += (join(path, name) for name in self._situation.names(path))
        occupied = set()
        for path, entry in reversed(found):
            rewritten = path in self._folders or (entry.kind != FOLDER and path in self._written)
            must_stay = self._must_stay(path)
            if not (rewritten or must_stay) and path not in occupied and self._may_replace(path, entry):
                self.plan.remove[path] = entry
                continue
            occupied.add(parent(path))
            if not rewritten and (must_stay or entry.kind != FOLDER):
                self.plan.clashes.append(path)

    def _write(self, path: bytes) -> None:
        written = self._written.get(path)
        if parent(path) in self._blocked:
            self._blocked.add(path)
            if path not in self._folders and not self._is_dropped(path):
                self.plan.clashes.append(path)
            return
        if self._situation.link_on_the_way(path) and path not in self.plan.remove:
            is_known_folder = path in self._folders and self._situation.index.seen.get(path)
            if not (is_known_folder or self._situation.is_disposable(path)):
                self.plan.clashes.append(path)
            return
        gone = path in self.plan.remove or parent(path) in self._created or parent(path) in self._empty
        now = None if gone else self._situation.entry(path)
        other = None if gone or now else self._situation.other_spelling(path)
        if other and other not in self.plan.remove:
            self._block(path)
        elif now is not None and self._situation.stayed_at_home(path, in_part=True):
            # A step may add files to a folder that it was not sent, and replace none.
            if self._situation.is_closed(path) or path not in self._folders or now.kind != FOLDER:
                self._block(path)
        elif path in self._folders:
            self._write_folder(path, written, now)
        elif now is not None and now.kind == FOLDER:
            self.plan.clashes.append(path)
        elif now is not None and (tail := self._tail(path, now)):
            self.plan.append[path] = tail
        elif now is not None and self._situation.is_refresh(path, now):
            return
        elif path in self.plan.remove or self._may_replace(path, now):
            self.plan.place[path] = now
        elif now is not None and self._has_no_new_bytes(path, now):
            self._merge_attributes(path, now)
        else:
            self.plan.clashes.append(path)

    def _block(self, path: bytes) -> None:
        """Nothing is published at or under it."""
        self._blocked.add(path)
        if not self._is_dropped(path):
            self.plan.clashes.append(path)

    def _is_dropped(self, path: bytes) -> bool:
        """Either version will do, so the one at home stays."""
        situation = self._situation
        return situation.is_disposable(path) and situation.stayed_at_home(path, in_part=True)

    def _tail(self, path: bytes, now: Entry) -> Tail | None:
        start = tail_start(self._situation.staged, self._situation.bases, path) if now.kind == FILE else None
        if start is None or (start == now.size and not self._situation.changed(path, now)):
            return None
        seen = self._situation.seen(path)
        return Tail(start, _merged_mode(seen.entry if seen else now, now, self._written[path], self._umask))

    def _has_no_new_bytes(self, path: bytes, now: Entry) -> bool:
        """Both left it empty, or with the bytes that the step found, as `touch` and `chmod` do."""
        situation, seen = self._situation, self._situation.seen(path)
        is_as_found = seen and seen.entry and seen.entry.size == now.size and situation.extends(path, seen)
        return bool(is_as_found or not now.size) and situation.equals_staged(path, now)

    def _merge_attributes(self, path: bytes, now: Entry) -> None:
        seen, written = self._situation.seen(path), self._written[path]
        old = seen.entry if seen and seen.entry and seen.entry.kind == FILE else None
        own = self._situation.staged.entry(path)
        mtime_ns = own.mtime_ns if own and old and now.mtime_ns == old.mtime_ns else now.mtime_ns
        mode = _merged_mode(old, now, written, self._umask)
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
                self._block(path)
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


def plan_to_json(plan: PublishPlan) -> dict[str, Any]:
    def with_names(part: dict[bytes, Any] | list[bytes]) -> object:
        names = map(os.fsdecode, part)
        return dict(zip(names, part.values(), strict=True)) if isinstance(part, dict) else list(names)

    return {name: with_names(part) for name, part in vars(plan).items()}


def plan_from_json(stored: dict[str, Any]) -> PublishPlan:
    return PublishPlan(
        remove={os.fsencode(path): Entry(*entry) for path, entry in stored["remove"].items()},
        create=[os.fsencode(path) for path in stored["create"]],
        place={os.fsencode(path): Entry(*old) if old else None for path, old in stored["place"].items()},
        modes={os.fsencode(path): mode for path, mode in stored["modes"].items()},
        clashes=[os.fsencode(path) for path in stored["clashes"]],
        # Earlier versions lack some of these.
        append={os.fsencode(path): Tail(*tail) for path, tail in stored.get("append", {}).items()},
        adjust={
            os.fsencode(path): Attributes(Entry(*of), *wanted)
            for path, (of, *wanted) in stored.get("adjust", {}).items()
        },
        disposable=stored.get("disposable", []),
        new_side_files=[os.fsencode(path) for path in stored.get("new_side_files", ())],
        kept_side_files=[os.fsencode(path) for path in stored.get("kept_side_files", ())],
        replaced_side_files={
            os.fsencode(path): Entry(*old) for path, old in stored.get("replaced_side_files", {}).items()
        },
    )
