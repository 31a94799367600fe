"""Names that a disk takes for one, since it ignores letter case or how Unicode spells a letter."""

import os
import unicodedata
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from job_controller.core.grouping import grouped
from job_controller.workspace.manifest import Manifest
from job_controller.workspace.paths import BOOKKEEPING, ancestors, folders_above, join, parent
from job_controller.workspace.tree import Tree


def taken_for_others(paths: Collection[bytes], workspace: str) -> dict[bytes, bytes]:
    """Each of the paths and their folders that the disk takes for an earlier one, with that one."""
    everything = {*paths, *folders_above(paths)}
    if len(set(map(bytes.lower, filter(bytes.isascii, everything)))) == len(everything):
        return {}
    alike = grouped(everything, lambda path: (parent(path), _folded(os.path.basename(path))))
    groups = (sorted(group) for group in alike.values() if len(group) > 1)
    return {path: group[0] for group in groups for path in _taken(group, workspace)}


def split_by_spelling(manifest: Manifest, workspace: str) -> list[Manifest]:
    """In no part does the workspace's disk take two paths for one. The first has the deletions."""
    later = taken_for_others(manifest.written, workspace).keys()
    if not later:
        return [manifest]
    others = {path for path in manifest.written if not later.isdisjoint((path, *ancestors(path)))}
    first = Manifest({p: each for p, each in manifest.written.items() if p not in others}, manifest.deleted)
    return [first, *split_by_spelling(Manifest({p: manifest.written[p] for p in others}), workspace)]


def show_spellings(*paths: bytes) -> str:
    """Escaped, since two spellings may look the same."""
    names = map(os.fsdecode, paths)
    return " and ".join(name if name.isascii() and name.isprintable() else ascii(name) for name in names)


def spelling_on_disk(tree: Tree, path: bytes, names: set[bytes]) -> bytes:
    """Of a path that exists. `names` are those that its folder lists."""
    folder, _, name = path.rpartition(b"/")
    if name in names:
        return path
    alike = [join(folder, each) for each in sorted(names) if _folded(each) == _folded(name)]
    return next((each for each in alike if tree.entry(each)), path)


def _folded(name: bytes) -> str:
    """Equal for all names that any disk takes for one."""
    text = unicodedata.normalize("NFKD", name.decode("utf-8", "surrogateescape"))
    return unicodedata.normalize("NFKD", text.upper().casefold())


def _taken(paths: list[bytes], workspace: str) -> list[bytes]:
    """Those whose names the disk has already, when they are made in this order."""
    own = Path(workspace, os.fsdecode(BOOKKEEPING))
    taken = []
    # Where nothing can be written, fetching fails too, and says why.
    with suppress(OSError), TemporaryDirectory(dir=own if own.is_dir() else workspace) as trial:
        for path in paths:
            try:
                os.mkdir(os.path.join(os.fsencode(trial), os.path.basename(path)))
            except FileExistsError:
                taken.append(path)
    return taken
