"""Folders of the cluster that a step asks for, or that an admin allows: `/data`, or `/scratch/out:rw`."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from job_controller.errors import ControllerError

MOST_FOLDERS = 100


class ClusterFolder(NamedTuple):
    path: str
    is_writable: bool

    @classmethod
    def parse(cls, text: str) -> "ClusterFolder":
        path, colon, access = text.strip().partition(":")
        if not path.startswith("/") or not path.isprintable() or "$" in path:
            raise ValueError("write the folder's absolute path in full, such as /data/2024")
        if colon and access.lower() not in ("ro", "rw"):
            raise ValueError("only :ro or :rw can follow the path, since the step sees it at the same one")
        if re.search(r"[*?]", path):
            raise ValueError("name the folder, and put the glob in the command or in a parameter")
        if ".." in path.split("/"):
            raise ValueError("write the path without '..'")
        if not (path := posixpath.normpath(f"/{path.lstrip('/')}").rstrip("/")):
            raise ValueError("name a folder below /")
        return cls(path, access.lower() == "rw")

    def __str__(self) -> str:
        return f"{self.path}:rw" if self.is_writable else self.path

    def holds(self, path: str) -> bool:
        return f"{path}/".startswith(f"{self.path}/") and ".." not in path.split("/")


FolderText = Annotated[
    str, Field(max_length=4096), AfterValidator(lambda text: str(ClusterFolder.parse(text)))
]


def asked_folders(options: Mapping[str, Any]) -> list[ClusterFolder]:
    """Each path once, as it was last given, and a folder before those in it."""
    folders = map(ClusterFolder.parse, options.get("cluster_folders") or ())
    return sorted({folder.path: folder for folder in folders}.values())


def too_many_files(pattern: str, limit: int) -> ControllerError:
    return ControllerError(f"{pattern} stands for more than {limit:,} files, the limit. Narrow it.")


def objection(asked: ClusterFolder, allowed: Iterable[str]) -> str:
    """Why the admin's list does not cover the folder, or nothing. The paths are taken as they are."""
    around = [root for root in map(ClusterFolder.parse, allowed) if root.holds(asked.path)]
    # A step could swap such a folder for a symlink, between the check and the mount of another step.
    if outer := [root.path for root in around if root.is_writable and root.path != asked.path]:
        return f"It lies in {outer[0]}, which steps can write and so can ask for only as a whole."
    if not around:
        return "Ask the admin to add it to allow_cluster_folders."
    if asked.is_writable and not any(root.is_writable for root in around):
        return "It is allowed only read-only. Leave out :rw, or ask the admin."
    return ""
