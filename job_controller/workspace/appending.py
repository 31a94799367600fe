"""Adds what a step appended to a file to the workspace's version of it, once."""

import hashlib
import os
import shutil
from pathlib import Path
from typing import NamedTuple

from job_controller.core.disk import sync_paths
from job_controller.workspace.tree import Tree


class Base(NamedTuple):
    """The content that a step found in a file. A file that was not there counts as empty."""

    size: int
    sha256: str

    def begins(self, tree: Tree, path: bytes) -> bool:
        digest, left = hashlib.sha256(), self.size
        with open(tree.open(path), "rb") as file:
            while left and (block := file.read(min(left, 1 << 18))):
                digest.update(block)
                left -= len(block)
        return not left and digest.hexdigest() == self.sha256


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
