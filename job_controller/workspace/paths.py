"""Paths within a workspace: relative, as bytes, since file names need not be text."""

from collections.abc import Iterable, Iterator

from job_controller_agent.files.globs import matches as matches
from job_controller_agent.files.wording import first_few

BOOKKEEPING = b".job-controller"
"""The one name in a workspace that is the controller's."""
GIT_FOLDER = b".git"
_NOT_NAMES = frozenset((b"", b".", b".."))


def kept_folder(job_id: str) -> bytes:
    """Holds a step's versions of the paths that clashed."""
    return b"/".join((BOOKKEEPING, job_id.encode(), b"kept"))


def parent(path: bytes) -> bytes:
    """The workspace itself is b""."""
    return path.rpartition(b"/")[0]


def join(folder: bytes, name: bytes) -> bytes:
    return folder + b"/" + name if folder else name


def ancestors(path: bytes) -> Iterator[bytes]:
    """Nearest first, without the workspace itself."""
    while path := parent(path):
        yield path


def folders_above(paths: Iterable[bytes]) -> set[bytes]:
    """The ancestors of all of them."""
    parents = set(map(parent, paths)) - {b""}
    return parents.union(*map(ancestors, parents))


def is_within(path: bytes, folder: bytes) -> bool:
    return path == folder or path.startswith(folder + b"/")


def is_plain(path: bytes) -> bool:
    """True if the path, read without links, cannot leave the folder that it is relative to."""
    return b"\0" not in path and _NOT_NAMES.isdisjoint(path.split(b"/"))


def outermost(paths: Iterable[bytes]) -> list[bytes]:
    """Those that lie within no other."""
    chosen = set(paths)
    free = {f for f in set(map(parent, chosen)) if not f or chosen.isdisjoint((f, *ancestors(f)))}
    return sorted(path for path in chosen if parent(path) in free)


def show(path: bytes) -> str:
    """For messages: on one line, and valid text whatever the bytes."""
    text = path.decode("utf-8", "backslashreplace")
    return text if text.isprintable() else repr(text)


def show_some(paths: Iterable[bytes], limit: int = 10) -> str:
    return first_few(sorted(paths), limit, show)
