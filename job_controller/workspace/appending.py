"""Finds what a step appended to a file, and adds it to the workspace's version once."""

import hashlib
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from job_controller.core.disk import sync_paths
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.walking import FILE


class Base(NamedTuple):
    """The content that a step found in a file. A file that was not there counts as empty."""

    size: int
    sha256: str

    def begins(self, tree: Tree, path: bytes) -> bool:
        return checksum(tree.open(path), self.size) == self.sha256


def tail_start(staged: Tree, bases: Mapping[bytes, Base], path: bytes) -> int | None:
    """For a file of the `append` setting that the step only added to: the size at which it found it."""
    base = bases.get(path)
    own = staged.entry(path) if base else None
    return base.size if base and own and own.kind == FILE and base.begins(staged, path) else None


def put_together(workspace: Tree, staged: Tree, path: bytes, base_size: int, folder: Path) -> None:
    """Turns the staged file into the workspace's with the step's tail added. Safe to repeat.

    The tail is first set aside in `folder`. So the one rename that publishes the file also records that
    the tail has been added, as the staged file is then gone.
    """
    folder.mkdir(exist_ok=True)
    tail, part = folder / hashlib.sha256(path).hexdigest(), folder / "part"
    if not tail.exists():
        with open(staged.open(path), "rb") as own, part.open("wb") as copy:
            own.seek(base_size)
            shutil.copyfileobj(own, copy)
        sync_paths(folder, [b"part"])
        part.rename(tail)
        sync_paths(folder, [b"", b".."])
    with open(workspace.open(path), "rb") as head, tail.open("rb") as added, part.open("wb") as whole:
        shutil.copyfileobj(head, whole)
        shutil.copyfileobj(added, whole)
    sync_paths(folder, [b"part"])
    target, name = staged.locate(path)
    os.rename(part, name, dst_dir_fd=target)
