"""Walks a tree."""

import errno
import os
import stat
import time
from contextlib import suppress
from typing import Callable, Iterator, List, Optional, Tuple, TypeVar

FILE, FOLDER, LINK, SPECIAL = "f", "d", "l", "s"
PASSING_ERRORS = (errno.EIO, errno.ESTALE)
"""On a network disk, these often pass."""
ABSENT = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
# Broader or longer retries ruin throughput.
_PAUSES = (0, 0.02, 0.08, 0.3)

Found = Tuple[bytes, os.stat_result]
Result = TypeVar("Result")


def kind_of(status: os.stat_result) -> str:
    return _KINDS.get(status.st_mode & 0o170000, SPECIAL)


def walk(
    root: bytes,
    *,
    enter: Optional[Callable[[bytes], bool]] = None,
    on_error: Optional[Callable[[bytes, OSError], None]] = None,
) -> Iterator[Found]:
    """Each path under the root, relative to it, with its status. It follows no link.

    A folder is read after it has been given, so the caller may first make it readable, or say no to `enter`.
    A folder that cannot be read is an error, unless `on_error` takes it. The root is b"" there.
    """
    folders = [b""]
    while folders:
        folder = folders.pop()
        prefix = folder + b"/" if folder else b""
        try:
            found = briefly_retried(list_folder, root + b"/" + prefix)
        except OSError as error:
            if on_error is None:
                raise
            on_error(folder, error)
            continue
        for name, status in found:
            path = prefix + name
            yield path, status
            if status.st_mode & 0o170000 == stat.S_IFDIR and (enter is None or enter(path)):
                folders.append(path)


def walk_folders(root: bytes) -> Iterator[Found]:
    """The root and the folders under it, at no cost for each file. One that vanishes is left out."""
    folders = [(b"", os.lstat(root))]
    while folders:
        path, status = folders.pop()
        yield path, status
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(root + b"/" + path) as listing:
            for item in listing:
                if item.is_dir(follow_symlinks=False):
                    with suppress(FileNotFoundError):
                        folders.append((os.path.join(path, item.name), item.stat(follow_symlinks=False)))


def change_times(folder: str) -> Iterator[float]:
    """Of an unpacked image and all in it. CVMFS is slow to walk, and there a new image is a new folder."""
    yield os.stat(folder).st_ctime
    if not os.path.realpath(folder).startswith("/cvmfs/"):
        yield from (status.st_ctime for _, status in walk(os.fsencode(folder), on_error=lambda *_: None))


def list_folder(path: bytes) -> List[Found]:
    found = []
    with os.scandir(path) as listing:
        for item in listing:
            try:
                found.append((item.name, item.stat(follow_symlinks=False)))
            except FileNotFoundError:
                continue
    return found


def briefly_retried(read: Callable[[bytes], Result], path: bytes) -> Result:
    for pause in _PAUSES:
        try:
            return read(path)
        except OSError as error:
            if error.errno not in PASSING_ERRORS:
                raise
        time.sleep(pause)
    return read(path)
