"""scripts/login/gc.sh: the folders of workspaces and controllers that nobody has used for long."""

import os
import posixpath
from typing import NamedTuple

from job_controller_batch.layout import Layout
from job_controller_batch.link.shell import Shell

# Walking a mirror of millions of files takes this long on a busy file system.
_PATIENCE = 3600


class Folder(NamedTuple):
    path: str
    last_use: str
    """In the file system's own words, so that `gc_remove` can tell whether it has changed."""
    idle_seconds: float
    size: int
    has_unfetched_jobs: bool
    has_left_results: bool
    workspace: str


def gc_survey(shell: Shell, layout: Layout) -> list[Folder]:
    places = (layout.private, layout.workspaces, posixpath.dirname(layout.controller))
    answer = shell.call("look for old folders", "gc_survey", *places, timeout=_PATIENCE)
    fields = iter(map(os.fsdecode, answer.split(b"\0")))
    now = float(next(fields))
    return [
        Folder(
            path, used, now - float(used), int(size or 0), jobs != "0", bool(left), name.removesuffix("\n")
        )
        for path, used, size, jobs, left, name in zip(*[fields] * 6, strict=False)
        if used
    ]


def gc_remove(shell: Shell, layout: Layout, folder: Folder) -> bool:
    """False if it has been used since the survey."""
    arguments = (folder.path, folder.last_use, layout.trash)
    return bool(shell.call("remove an old folder", "gc_remove", *arguments, timeout=_PATIENCE))
