"""What a step wrote and deleted."""

from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from job_controller.errors import ControllerError
from job_controller.workspace.paths import folders_above, is_plain, show
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.walking import FILE, FOLDER


class Written(NamedTuple):
    kind: str
    mode: int
    size: int | None = None
    sha256: str | None = None


class BadManifest(ControllerError):
    pass


@dataclass(frozen=True)
class Manifest:
    """Cannot be made with a path that leads out of the workspace."""

    written: Mapping[bytes, Written] = field(default_factory=dict)
    deleted: Set[bytes] = frozenset()
    """Each stands for all that was at or under it, bar what is in `written`."""

    def __post_init__(self) -> None:
        for path in (*self.written, *self.deleted):
            if not is_plain(path):
                raise BadManifest(f"the path {show(path)!r} leads out of the workspace")
        for folder in folders_above(self.written):
            if folder in self.written and self.written[folder].kind != FOLDER:
                raise BadManifest(f"a path leads through a link or a file, {show(folder)}")

    @cached_property
    def files(self) -> list[bytes]:
        """And links: all that has to be fetched."""
        return sorted(path for path, written in self.written.items() if written.kind != FOLDER)

    def split(self, wanted: Callable[[bytes], bool]) -> tuple["Manifest", list[bytes]]:
        """The wanted part, and the other files and deletions."""
        written = {path: value for path, value in self.written.items() if wanted(path)}
        others = sorted(path for path in {*self.files, *self.deleted} if not wanted(path))
        return Manifest(written, frozenset(filter(wanted, self.deleted))), others

    def mismatches(self, staged: Tree, paths: Iterable[bytes], *, trust_sizes: bool = True) -> list[bytes]:
        """Those of the paths that are not in `staged` as the step left them."""
        return [path for path in paths if not self.is_whole(staged, path, trust_sizes=trust_sizes)]

    def is_whole(self, staged: Tree, path: bytes, *, trust_sizes: bool = True) -> bool:
        written, entry = self.written[path], staged.entry(path)
        if entry is None or entry.kind != written.kind:
            return False
        if trust_sizes and written.size not in (None, entry.size):
            return False
        return entry.kind != FILE or not written.sha256 or checksum(staged.open(path)) == written.sha256
