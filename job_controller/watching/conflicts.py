"""The paths on which a job clashed: their two versions, and the user's choice between them."""

import difflib
import hashlib
import os
import secrets
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from job_controller.core.jobs import Job
from job_controller.errors import ControllerError, os_errors_as
from job_controller.watching.wording import size, text_lines
from job_controller.workspace.left_results.placeholders import Placeholder
from job_controller.workspace.paths import BOOKKEEPING, ancestors, is_plain, kept_folder, show
from job_controller.workspace.scan import Entry
from job_controller.workspace.tree import Tree
from job_controller_agent.files.walking import FILE, FOLDER, LINK

STEP, WORKSPACE = "step", "workspace"
DIFF_LIMIT = 1024 * 1024
SIDE_FILES_SHOWN = 10


@dataclass(frozen=True)
class Conflict:
    """All paths are relative to the workspace, and are reached without following a link."""

    job: Job
    path: bytes

    @property
    def kept(self) -> bytes:
        return kept_folder(self.job.id) + b"/" + self.path

    def versions(self) -> dict[str, str]:
        """Each side in a few words."""
        with self._tree() as tree:
            return {WORKSPACE: _describe(tree, self.path), STEP: _describe(tree, self.kept)}

    def taken(self) -> str | None:
        """The side that was chosen."""
        with self._tree() as tree:
            kept = tree.entry(self.kept)
            # The mark comes before the move, so with the file still here the choice was cut off.
            if tree.entry(self._mark(STEP)) and (kept is None or kept.kind == FOLDER):
                return STEP
            return WORKSPACE if tree.entry(self._mark(WORKSPACE)) else None

    def is_as_taken(self) -> bool:
        """The step's version was taken, and nobody has changed it since."""
        with self._tree() as tree:
            if not tree.entry(self._mark(STEP)):
                return False
            with open(tree.open(self._mark(STEP)), "rb") as mark:
                return mark.read(100) == _version(tree.entry(self.path))

    def diff(self) -> str:
        name = show(self.path)
        with self._tree() as tree:
            ours, theirs = _lines(tree, self.path), _lines(tree, self.kept)
        if ours is not None and theirs is not None:
            lines = difflib.unified_diff(ours, theirs, f"{WORKSPACE}/{name}", f"{STEP}/{name}")
            if text := "".join(line if line.endswith("\n") else f"{line}\n\\ No newline\n" for line in lines):
                return text
        versions = self.versions()
        return f"{name} has no lines to compare. Workspace: {versions[WORKSPACE]}. Step: {versions[STEP]}.\n"

    def take(self, side: str) -> bytes | None:
        """Returns where the other version is now, if there is one. Nothing is ever deleted."""
        if self.taken() == STEP:
            raise self.settled_already()
        with self._tree() as source, self._tree() as target:
            kept = source.entry(self.kept)
            if side == WORKSPACE:
                _write(target, self._mark(WORKSPACE), b"")
                return self.kept if kept else None
            if kept:
                _make_parents(target, self.path)
            aside = None
            now = source.entry(self.path)
            if now and not (kept and kept.kind == now.kind == FOLDER):
                stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(4)}".encode()
                aside = b"/".join((BOOKKEEPING, b"set-aside", stamp, self.path))
                _move(source, self.path, target, aside)
            _write(target, self._mark(STEP), _version(kept))
            if kept and kept.kind == FOLDER:
                target.make_folder(self.path)  # each file in it is a conflict of its own
            elif kept:
                _move(source, self.kept, target, self.path)
            return aside

    def settled_already(self) -> ControllerError:
        return ControllerError(
            f"The step's version of {show(self.path)} has been taken already. What it replaced is under "
            f"{self.job.spec.workspace}/{show(BOOKKEEPING)}/set-aside."
        )

    def _mark(self, side: str) -> bytes:
        name = f"{hashlib.sha256(self.path).hexdigest()}.{side}"
        return b"/".join((BOOKKEEPING, self.job.id.encode(), b"taken", name.encode()))

    @contextmanager
    def _tree(self) -> Iterator[Tree]:
        problem = f"Cannot work on {show(self.path)} in {self.job.spec.workspace}"
        cure = "Check the permissions of its folders, and that the disk has room."
        with os_errors_as(problem, cure), Tree(self.job.spec.workspace) as tree:
            yield tree


def conflicts_of(job: Job) -> list[Conflict]:
    """Folders before what they hold. A workspace that has been removed has none."""
    paths = sorted(map(os.fsencode, job.progress.conflicts))
    if not paths or not os.path.isdir(job.spec.workspace):
        return []
    return [Conflict(job, path) for path in paths if is_plain(path)]


def describe_side_files(jobs: Iterable[Job]) -> str:
    """For a run's last lines. Empty if no two steps have left one undeclared file."""
    kept = defaultdict(list)
    for job in jobs:
        for path in job.progress.side_files:
            kept[path].append(f"{job.spec.workspace}/{show(kept_folder(job.id))}/{show(os.fsencode(path))}")
    lines = []
    for path, places in sorted(kept.items())[:SIDE_FILES_SHOWN]:
        lines.append(
            f"{len(places) + 1} steps each wrote {show(os.fsencode(path))}, which none of them declares. "
            "The workspace has one version, and the others are kept:"
        )
        lines += (f"  {place}" for place in places[:SIDE_FILES_SHOWN])
        lines += [f"  and {len(places) - SIDE_FILES_SHOWN} more"] * (len(places) > SIDE_FILES_SHOWN)
    if len(kept) > SIDE_FILES_SHOWN:
        lines.append(f"Likewise {len(kept) - SIDE_FILES_SHOWN} more files.")
    return "\n".join(lines)


def _describe(tree: Tree, path: bytes) -> str:
    entry = tree.entry(path)
    if entry is None:
        return "absent"
    if entry.kind == LINK and (left := Placeholder.parse(os.fsdecode(tree.link_target(path)))):
        return f"file of {size(left.size)}, left on {left.backend}"
    if entry.kind == LINK:
        return f"link to {show(tree.link_target(path))}"
    return {FILE: f"file of {size(entry.size)}", FOLDER: "folder"}.get(entry.kind, "special file")


def _lines(tree: Tree, path: bytes) -> list[str] | None:
    """None for what is not text, or is too large."""
    entry = tree.entry(path)
    if entry is None:
        return []
    if entry.kind != FILE or entry.size > DIFF_LIMIT:
        return None
    with open(tree.open(path), "rb") as file:
        return text_lines(file.read(DIFF_LIMIT))


def _make_parents(tree: Tree, path: bytes) -> None:
    for folder in reversed(list(ancestors(path))):
        try:
            tree.make_folder(folder)
        except FileExistsError:
            raise ControllerError(
                f"{show(folder)} in the workspace is a link or a file, so nothing is put under it. "
                "Move it away, or if it is a conflict too, take the step's version of it first."
            ) from None


def _move(source: Tree, path: bytes, target: Tree, new_path: bytes) -> None:
    _make_parents(target, new_path)
    (old_folder, old_name), (new_folder, new_name) = source.locate(path), target.locate(new_path)
    os.rename(old_name, new_name, src_dir_fd=old_folder, dst_dir_fd=new_folder)


def _version(entry: Entry | None) -> bytes:
    return f"{entry.kind} {entry.size} {entry.mtime_ns}".encode() if entry else b"absent"


def _write(tree: Tree, path: bytes, content: bytes) -> None:
    _make_parents(tree, path)
    folder, name = tree.locate(path)
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, flags, 0o666, dir_fd=folder), "wb") as file:
        file.write(content)
