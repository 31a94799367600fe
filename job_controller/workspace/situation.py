"""The workspace as it is now, seen from a step whose results are about to be published."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from job_controller.workspace import git_index
from job_controller.workspace.appending import Base
from job_controller.workspace.index import Index, KnownFile, PastVersion
from job_controller.workspace.manifest import Manifest
from job_controller.workspace.paths import ancestors, join, matches, parent
from job_controller.workspace.project.rule import MARKERS, Reason
from job_controller.workspace.scan import Entry, is_same_time
from job_controller.workspace.spellings import spelling_on_disk
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.reads import ObservedReads, Version
from job_controller_agent.files.walking import FILE, FOLDER, LINK


@dataclass(frozen=True)
class Situation:
    """Of one moment, so it remembers what it has read."""

    workspace: Tree
    staged: Tree
    index: Index
    generation: int = 0
    """The index's at the step's stage-in."""
    disposable: Sequence[str] = ()
    bases: Mapping[bytes, Base] = field(default_factory=dict)
    reads: ObservedReads | None = None
    """What the step's view had. Without it, the step counts as having seen only `generation`."""
    manifest: Manifest = field(default_factory=Manifest)
    _found: dict[bytes, tuple[bytes, Entry | None]] = field(default_factory=dict)
    _names: dict[bytes, set[bytes]] = field(default_factory=dict)

    def entry(self, path: bytes) -> Entry | None:
        """Under exactly this name."""
        spelling, entry = self._find(path)
        return entry if spelling == path else None

    def other_spelling(self, path: bytes) -> bytes | None:
        """Under which the workspace has what its disk takes for this path."""
        spelling, _ = self._find(path)
        return None if spelling == path else spelling

    def _find(self, path: bytes) -> tuple[bytes, Entry | None]:
        if path not in self._found:
            spelling, entry = path, self.workspace.entry(path)
            if entry and entry != self.index.seen.get(path):
                folder = self._find(parent(path))[0] if parent(path) else b""
                spelling = join(folder, os.path.basename(path))
                spelling = spelling_on_disk(self.workspace, spelling, self.names(folder))
            self._found[path] = spelling, entry
        return self._found[path]

    def names(self, folder: bytes) -> set[bytes]:
        if folder not in self._names:
            self._names[folder] = self.workspace.names(folder)
        return self._names[folder]

    def is_empty(self, folder: bytes) -> bool:
        entry = self.entry(folder) if folder else None
        return bool(entry and entry.kind == FOLDER and not self.names(folder))

    def stayed_at_home(self, path: bytes, *, in_part: bool = False) -> bool:
        """With `in_part`, also a closed folder of which some files were sent."""
        ignored = self.index.ignored
        if not ignored or not any(each in ignored for each in (path, *ancestors(path))):
            return False
        return path not in self.index.seen or (in_part and self.is_closed(path))

    def link_on_the_way(self, path: bytes) -> bytes | None:
        """The link out of the workspace that the path is, or lies behind, if the step was sent a copy."""
        followed = self.index.followed
        return min(followed.intersection((path, *ancestors(path))), default=None) if followed else None

    def is_closed(self, path: bytes) -> bool:
        """It is an environment or a `.git` that stayed at home, so no step may add to it."""
        if path not in self.index.ignored or not Reason(self.index.ignored[path]).is_indivisible:
            return False
        return not any(join(path, name) in self.index.seen for name in MARKERS)

    def was_never_sent(self, path: bytes) -> bool:
        """Then the step cannot have removed it, unless it has removed a stand-in."""
        if self.reads and path in self.manifest.deleted:
            return False
        return self.stayed_at_home(path) and self.seen(path) == PastVersion(None)

    def changed(self, path: bytes, now: Entry | None) -> bool:
        """From the version that the step's view had."""
        if now is None and self.reads:
            return path in self.reads.found
        if not self.index.changed_since(self.generation, path, now):
            return False
        known = self._candidates(path) if now == self.index.seen.get(path) else []
        return not (known and known[-1].version == now) and not self._was_only_brought(path, now)

    def _candidates(self, path: bytes) -> list[KnownFile]:
        """The versions that fit what the view had. None of them if they may differ in their bytes."""
        if not (found := self.reads and self.reads.found.get(path)):
            return []
        known = [each for each in self.index.versions_since(self.generation, path) if each.fits(found)]
        contents = {each.sha256 or each.version for each in known}
        return known if len(contents) == 1 else []

    def removed_by_both(self) -> list[bytes]:
        """The files that the step has removed, and that somebody else had removed unseen by it."""
        deleted, found = self.manifest.deleted, self.reads.found if self.reads else None
        if found is not None:
            paths = deleted & found.keys()
        else:
            changed = self.index.paths_changed_since(self.generation) if deleted else ()
            paths = {*deleted, *(path for path in changed if not deleted.isdisjoint(ancestors(path)))}
        gone = (path for path in sorted(paths - self.manifest.written.keys()) if not self.entry(path))
        return [path for path in gone if not (self.is_disposable(path) or self._may_be_removed_twice(path))]

    def _may_be_removed_twice(self, path: bytes) -> bool:
        """A folder or an empty file may, unless the step may have taken it as an item of a queue."""
        version: Version | Entry
        if self.reads:
            version = self.reads.found[path]
        elif known := self.index.versions_since(self.generation, path):
            version = known[-1].version
        else:
            return True
        if version.kind != FILE or version.size:
            return version.kind == FOLDER
        is_chosen = not self.reads or bool(self.reads.unobserved) or parent(path) in self.reads.listed
        if is_chosen and self.manifest.deleted.isdisjoint(ancestors(path)):
            return False
        return not any(is_same_time(version.mtime_ns, moved) for moved in self._times_of_empty_results)

    @cached_property
    def _times_of_empty_results(self) -> set[int]:
        entries = map(self.staged.entry, self.manifest.files)
        return {entry.mtime_ns for entry in entries if entry and not entry.size}

    def _was_only_brought(self, path: bytes, now: Entry | None) -> bool:
        """The step saw a left result, which has since taken its placeholder's place."""
        seen = self.index.version_in(self.generation, path) if now and now.kind == FILE else None
        if not (now and seen and seen.entry and seen.entry.kind == LINK and seen.sha256):
            return False
        return now.mtime_ns == seen.entry.mtime_ns and checksum(self.workspace.open(path)) == seen.sha256

    def is_disposable(self, path: bytes) -> bool:
        return matches(path, self.disposable)

    def seen(self, path: bytes) -> PastVersion | None:
        """The version that the step's view had, if that is known."""
        if not (self.reads and path in self.reads.found):
            return PastVersion(None) if self.reads else self.index.version_in(self.generation, path)
        known = self._candidates(path)
        return PastVersion(known[0].version, known[0].sha256) if known else None

    def extends(self, path: bytes, seen: PastVersion) -> bool:
        """The step's file is known to begin with that version's bytes."""
        own = self.staged.entry(path)
        if not (own and seen.entry and seen.sha256 and own.kind == seen.entry.kind == FILE):
            return False
        return Base(seen.entry.size, seen.sha256).begins(self.staged, path)

    def is_refresh(self, path: bytes, now: Entry) -> bool:
        """The step's file differs from the workspace's only in what it caches."""
        own = self.staged.entry(path) if git_index.is_git_index(path) else None
        if not own or not own.kind == now.kind == FILE or max(own.size, now.size) > git_index.LARGEST:
            return False
        with open(self.staged.open(path), "rb") as ours, open(self.workspace.open(path), "rb") as theirs:
            content = git_index.staged_content(ours.read())
            return content is not None and content == git_index.staged_content(theirs.read())

    def equals_staged(self, path: bytes, now: Entry) -> bool:
        """Of two files."""
        own = self.staged.entry(path)
        if own is None or not own.kind == now.kind == FILE or own.size != now.size:
            return False
        try:
            return checksum(self.workspace.open(path)) == checksum(self.staged.open(path))
        except PermissionError:
            return False
