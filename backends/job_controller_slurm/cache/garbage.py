"""Finds and removes the folders of workspaces and controllers that have been idle for long."""

import os
import posixpath
from typing import NamedTuple

from job_controller.upkeep import Stored
from job_controller_slurm.cluster import Cluster

# Walking a mirror of millions of files takes this long on a busy file system.
PATIENCE = 3600


class Folder(NamedTuple):
    path: str
    last_use: str
    stored: Stored


def idle_folders(cluster: Cluster, idle_seconds: float) -> list[Folder]:
    layout = cluster.layout
    places = (layout.private, layout.workspaces, posixpath.dirname(layout.controller))
    answer = cluster.shell.call("look for old folders", "gc_survey", *places, timeout=PATIENCE)
    fields = iter(map(os.fsdecode, answer.split(b"\0")))
    now = float(next(fields))
    folders = []
    for path, last_use, size, unfetched, workspace in zip(*[fields] * 5, strict=False):
        if last_use and path != layout.controller and now - float(last_use) >= idle_seconds:
            stored = Stored(
                kind="workspace" if posixpath.dirname(path) == layout.workspaces else "controller",
                id=posixpath.basename(path),
                name=workspace.removesuffix("\n"),
                size=int(size or 0),
                idle_seconds=round(now - float(last_use), 3),
                in_use=unfetched != "0",
            )
            folders.append(Folder(path, last_use, stored))
    return folders


def remove(cluster: Cluster, folder: Folder) -> bool:
    """False if it has been used since it was found."""
    arguments = (folder.path, folder.last_use, cluster.layout.trash)
    return bool(cluster.shell.call("remove an old folder", "gc_remove", *arguments, timeout=PATIENCE))
