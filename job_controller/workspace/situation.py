"""The workspace as it is now, seen from a step whose results are about to be published."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from job_controller.workspace import git_index
from job_controller.workspace.appending import Base, may_append, tail_start
from job_controller.workspace.index import Index, PastVersion
from job_controller.workspace.left_results.placeholders import Placeholder
from job_controller.workspace.paths import ancestors, join, matches, parent
from job_controller.workspace.project.rule import MARKERS, Reason
from job_controller.workspace.scan import Entry
from job_controller.workspace.spellings import spelling_on_disk
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.walking import FILE, LINK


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
    command: str = ""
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
            self._names[folder] = set(self.workspace.names(folder))
        return self._names[folder]

    def stayed_at_home(self, path: bytes, *, in_part: bool = False) -> bool:
        """With `in_part`, also a closed folder of which some files were sent."""
        ignored = self.index.ignored
        if not ignored or not any(each in ignored for each in (path, *ancestors(path))):
            return False
        return path not in self.index.seen or (in_part and self.is_closed(path))

    def is_closed(self, path: bytes) -> bool:
        """It is an environment or a `.git` that stayed at home, so no step may add to it."""
        if path not in self.index.ignored or not Reason(self.index.ignored[path]).is_indivisible:
            return False
        return not any(join(path, name) in self.index.seen for name in MARKERS)

    def was_never_sent(self, path: bytes) -> bool:
        """Then the step cannot have removed it."""
        return self.stayed_at_home(path) and self.seen(path) == PastVersion(None)

    def changed(self, path: bytes, now: Entry | None) -> bool:
        """Since the step's stage-in."""
        return self.index.changed_since(self.generation, path, now) and not self._was_only_brought(path, now)

    def _was_only_brought(self, path: bytes, now: Entry | None) -> bool:
        """The step saw a left result, which has since taken its placeholder's place."""
        seen = self.seen(path) if now and now.kind == FILE else None
        if not (now and seen and seen.entry and seen.entry.kind == LINK and seen.sha256):
            return False
        return now.mtime_ns == seen.entry.mtime_ns and checksum(self.workspace.open(path)) == seen.sha256

    def is_disposable(self, path: bytes) -> bool:
        return matches(path, self.disposable)

    def staged_entry(self, path: bytes) -> Entry | None:
        return self.staged.entry(path)

    def seen(self, path: bytes) -> PastVersion | None:
        """The version at the step's stage-in, if that is known."""
        return self.index.version_in(self.generation, path)

    def may_extend(self, path: bytes, seen: PastVersion) -> bool:
        """False if the step's file does not begin with that version, or is new and shows no `>>`."""
        if seen.entry is None or seen.entry.kind != FILE:
            return may_append(self.command, path)
        if not seen.sha256:
            return True
        return Base(seen.entry.size, seen.sha256).begins(self.staged, path)

    def tail_start(self, path: bytes) -> int | None:
        return tail_start(self.staged, self.bases, path)

    def is_refresh(self, path: bytes, now: Entry) -> bool:
        """The step's file differs from the workspace's only in what it caches."""
        own = self.staged.entry(path) if git_index.is_git_index(path) else None
        if not own or not own.kind == now.kind == FILE or max(own.size, now.size) > git_index.LARGEST:
            return False
        with open(self.staged.open(path), "rb") as ours, open(self.workspace.open(path), "rb") as theirs:
            content = git_index.staged_content(ours.read())
            return content is not None and content == git_index.staged_content(theirs.read())

    def equals_staged(self, path: bytes, now: Entry) -> bool:
        own = self.staged.entry(path)
        if own is None or (own.kind, own.size) != (now.kind, now.size):
            return False
        if now.kind == LINK:
            target = self.staged.link_target(path)
            return self.workspace.link_target(path) == target and not self._may_hide_a_tail(path, target)
        try:
            return now.kind == FILE and checksum(self.workspace.open(path)) == checksum(
                self.staged.open(path)
            )
        except PermissionError:
            return False

    def _may_hide_a_tail(self, path: bytes, target: bytes) -> bool:
        """Two steps may have appended the same to a left result, and its bytes are not here to tell."""
        if not Placeholder.parse(os.fsdecode(target)):
            return False
        seen = self.seen(path)
        return seen is None or seen.entry is not None or may_append(self.command, path)
