"""Small acts on a shared disk, for login and compute nodes alike."""

import errno
import glob
import os
import stat
from contextlib import suppress
from itertools import chain
from typing import Iterator, List, Union

from job_controller_agent.files.walking import Found, walk

AnyPath = Union[str, bytes]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def read(path: AnyPath) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_or_empty(path: AnyPath) -> bytes:
    try:
        return read(path)
    except OSError:
        return b""


def first_line(path: str) -> str:
    """Empty unless the line is there, and whole."""
    line, end, _ = read_or_empty(path).partition(b"\n")
    return os.fsdecode(line) if end else ""


def write(path: AnyPath, content: AnyPath = b"", mode: str = "wb") -> None:
    try:
        with open(path, mode) as file:
            file.write(os.fsencode(content))
    except OSError as error:
        error.filename = path
        raise


def touch(path: str) -> None:
    write(path, mode="ab")
    os.utime(path)


def unlink(path: AnyPath) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def is_plain_file(path: AnyPath) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def is_plain_folder(path: AnyPath) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def matching(folder: str, *patterns: str) -> List[str]:
    return [path for pattern in patterns for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]


def readable_tree(root: AnyPath) -> Iterator[Found]:
    """Like `walk`, without what cannot be read."""
    return walk(os.fsencode(root), on_error=lambda folder, error: None)


def refusal_of_room(folder: str) -> str:
    """If its disk or quota is full, the system's words for that.

    statvfs knows nothing of quotas, and zeros take no room on a disk that compresses.
    """
    probe = f"{folder}/room.{os.urandom(6).hex()}"
    try:
        write(probe, os.urandom(1 << 18))
    except OSError as error:
        return str(error.strerror) if error.errno in NO_ROOM else ""
    finally:
        with suppress(OSError):
            os.unlink(probe)
    return ""


def give_group_of(folder: str, tree: str) -> None:
    """If the folder hands its group down, as a project's does, so will the tree. Quotas are counted by it."""
    model = os.stat(folder)
    if not (model.st_mode & stat.S_ISGID and os.path.isdir(tree)):
        return
    for name, status in chain([(b".", os.lstat(tree))], readable_tree(tree)):
        path = os.path.join(os.fsencode(tree), name)
        with suppress(OSError):
            if status.st_gid != model.st_gid:
                os.lchown(path, -1, model.st_gid)
            if stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_ISGID:
                os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_ISGID)
