"""What a step is not sent and would have found. Its view gets a stand-in, whose opening fails the step."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, zip_longest
from typing import NamedTuple

from job_controller.core.grouping import grouped
from job_controller.workspace.paths import is_within, matches, parent
from job_controller.workspace.project.rule import is_environment
from job_controller.workspace.scan import Entry, entry_at
from job_controller_agent.files.walking import FILE, FOLDER, LINK

MOST_STAND_INS = 1000
"""Each costs every step a file and a watch."""
_READ_BY_NO_STEP = (
    *(".git", ".snakemake", ".idea", ".vscode", ".DS_Store", "*~", ".*.sw?"),
    *("__pycache__", "*.pyc", "*.egg-info", ".*_cache", ".ipynb_checkpoints", "lost+found"),
)


class StandIn(NamedTuple):
    path: bytes
    kind: str
    """LINK is for a link that was sent, and whose target was not."""
    size: int = 0
    mtime_ns: int = 0


def stand_ins_for(originals: Mapping[bytes, bytes], disposable: Sequence[str] = ()) -> list[StandIn]:
    """`originals` gives each path's place on this machine.

    Of too many, each folder and ending gets its share, so that a glob still meets one.
    """
    patterns = (*_READ_BY_NO_STEP, *disposable)

    def described(paths: Iterable[bytes]) -> Iterator[StandIn]:
        for path in paths:
            if matches(path, patterns) or is_environment(originals[path]):
                continue
            entry = entry_at(os.path.realpath(originals[path]))
            if entry and entry.kind in (FILE, FOLDER):
                yield StandIn(path, entry.kind, entry.size, entry.mtime_ns)

    groups = grouped(sorted(originals), lambda path: (parent(path), os.path.splitext(path)[1]))
    in_turns = chain.from_iterable(zip_longest(*map(described, groups.values())))
    return list(islice(filter(None, in_turns), MOST_STAND_INS))


def place_behind(workspace: str, link: bytes) -> tuple[bytes, bool]:
    """Where it takes a step, if that is outside the workspace and exists here, and whether it is absolute."""
    root = os.fsencode(workspace)
    with suppress(OSError):
        target = os.readlink(root + b"/" + link)
        place = os.path.normpath(os.path.join(root, parent(link), target))
        if not is_within(place, root) and os.path.exists(root + b"/" + link):
            return place, os.path.isabs(target)
    return b"", False


def links_out(workspace: str, entries: Iterable[tuple[bytes, Entry]]) -> list[StandIn]:
    links = (path for path, entry in entries if entry.kind == LINK)
    return [StandIn(path, LINK) for path in links if place_behind(workspace, path)[0]]
