"""A result that was left on a cluster has a placeholder in the workspace: a symlink that leads nowhere.

No program can read that as data, and its target says all that is needed to find and verify the file.
So it can be renamed, set aside or clashed with like any link, and it outlives the index.
"""

import fcntl
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from job_controller.errors import ControllerError
from job_controller.workspace.paths import BOOKKEEPING, join, show
from job_controller.workspace.scan import Entry, scan
from job_controller_agent.files.walking import LINK

VERSION = 1
MARK = BOOKKEEPING + b"/left.lock"
"""Exists from before a workspace's first placeholder, so that other workspaces are never searched for any."""
_START = re.compile(r"/left-on-cluster/v([0-9]{1,9})/")
_REST = re.compile(r"([^/]+)/(\w[\w-]*)/([0-9]{1,19})-([0-7]{1,3})-([0-9a-f]{64})", re.ASCII)


class Placeholder(NamedTuple):
    """The file's mtime is that of the link."""

    backend: str
    origin: str
    """The backend's name for its copy of the workspace."""
    size: int
    mode: int
    sha256: str

    @property
    def target(self) -> str:
        place = f"{quote(self.backend, safe='')}/{self.origin}"
        return f"/left-on-cluster/v{VERSION}/{place}/{self.size}-{self.mode:o}-{self.sha256}"

    @classmethod
    def parse(cls, target: str) -> "Placeholder | None":
        """None for an ordinary link."""
        if not (start := _START.match(target)):
            return None
        if int(start[1]) > VERSION:
            raise ControllerError(
                f"The placeholder that leads to {show(os.fsencode(target))} is from a newer job-controller. "
                "Upgrade this one."
            )
        found = _REST.fullmatch(target, start.end())
        return cls(unquote(found[1]), found[2], int(found[3]), int(found[4], 8), found[5]) if found else None


Placeholders = Mapping[bytes, Placeholder]


def placeholder_at(path: str | bytes | Path) -> Placeholder | None:
    with suppress(OSError, ValueError):
        return Placeholder.parse(os.readlink(os.fsdecode(path)))
    return None


def leads_to_placeholder(path: str | Path) -> bool:
    """It is one, or a link to one."""
    with suppress(OSError, ValueError):
        return Placeholder.parse(os.path.realpath(path)) is not None
    return False


def placeholders_among(folder: str, entries: Iterable[tuple[bytes, Entry]]) -> dict[bytes, Placeholder]:
    root = os.fsencode(folder)
    links = (path for path, entry in entries if entry.kind == LINK)
    return {path: found for path in links if (found := placeholder_at(join(root, path)))}


def placeholders_in(workspace: str | Path) -> dict[bytes, Placeholder]:
    """Those that steps see."""
    return placeholders_among(str(workspace), scan(str(workspace))[0].items()) if is_marked(workspace) else {}


def every_placeholder(workspace: str) -> tuple[dict[bytes, Placeholder], bool]:
    """With those that are set aside, kept after a clash or on their way in, and whether that is sure."""
    entries, unreadable = scan(workspace)
    own = os.path.join(workspace, os.fsdecode(BOOKKEEPING))
    try:
        inside, closed = scan(own) if os.path.isdir(own) else ({}, [])
    except ControllerError:
        inside, closed = {}, [BOOKKEEPING]
    entries.update((join(BOOKKEEPING, path), entry) for path, entry in inside.items())
    return placeholders_among(workspace, entries.items()), not (unreadable or closed)


def placeholders_under(workspace: Path, paths: Iterable[str]) -> dict[bytes, Placeholder]:
    """Those that a program would meet at or under these paths, also through links within the workspace."""
    found, visited = {}, set()
    waiting = [str(workspace / path) for path in paths]
    while waiting:
        folder, name = os.path.split(waiting.pop())
        place = Path(os.path.normpath(os.path.join(os.path.realpath(folder), name)))
        if place in visited or not place.is_relative_to(workspace):
            continue
        visited.add(place)
        if placeholder := placeholder_at(place):
            found[os.fsencode(place.relative_to(workspace))] = placeholder
        elif os.path.islink(place):
            waiting.append(os.path.join(place.parent, os.readlink(place)).rstrip("/") or "/")
        elif os.path.isdir(place):
            links = (path for path, entry in scan(str(place))[0].items() if entry.kind == LINK)
            waiting += (os.path.join(place, os.fsdecode(path)) for path in links)
    return found


def is_marked(workspace: str | Path) -> bool:
    return os.path.lexists(os.path.join(os.fsencode(workspace), MARK))


@contextmanager
def placing(workspace: str | Path) -> Iterator[None]:
    """Held for renames over placeholders, so that `get` cannot put an old version over a step's new one."""
    with ExitStack() as held:
        # Where the mark cannot be opened, neither can `get` write.
        with suppress(OSError):
            if is_marked(workspace):
                fcntl.flock(held.enter_context(open(open_mark(workspace), "rb")), fcntl.LOCK_EX)
        yield


def open_mark(workspace: str | Path) -> int:
    """Makes it if need be. Raises OSError."""
    root = os.fsencode(workspace)
    with suppress(FileExistsError):
        os.mkdir(os.path.join(root, BOOKKEEPING))
    return os.open(os.path.join(root, MARK), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
