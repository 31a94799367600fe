"""Removes a tree."""

import os
import stat
from contextlib import suppress
from typing import List, NamedTuple, Optional, Tuple, Union

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


class _Level(NamedTuple):
    name: bytes
    identity: Tuple[int, int]
    remaining: List[bytes]


def remove_tree(path: "Union[str, bytes, os.PathLike[str]]") -> bool:
    """Remove all that can be removed, and say whether the path is gone. If not, try again later.

    Network file systems refuse removals for a while (EBUSY on .nfs* and .panfs* files, ENOTEMPTY, ESTALE),
    so no error stops the walk. It follows no link, enters no other file system, and holds two descriptors
    however deep the tree is.
    """
    folder, name = os.path.split(os.fsencode(path).rstrip(b"/"))
    with suppress(OSError):
        _remove(os.open(folder or b".", os.O_RDONLY | os.O_DIRECTORY), name)
    try:
        os.lstat(path)
    except OSError as error:
        return isinstance(error, (FileNotFoundError, NotADirectoryError))
    return False


def _remove(folder: int, top: bytes) -> None:
    try:
        levels = [_Level(b"", _identity(folder), [top])]
        while True:
            if levels[-1].remaining:
                with suppress(OSError):
                    entered = _unlink_or_enter(folder, levels[-1].remaining.pop(), len(levels) == 1)
                    if entered:
                        os.close(folder)
                        folder, level = entered
                        levels.append(level)
                continue
            emptied = levels.pop()
            if not levels:
                return
            above = os.open(b"..", OPEN_FOLDER, dir_fd=folder)
            os.close(folder)
            folder = above
            if _identity(folder) != levels[-1].identity:
                return  # the folder was moved away under us, and ".." now leads outside the tree
            with suppress(OSError):
                os.rmdir(emptied.name, dir_fd=folder)
    finally:
        os.close(folder)


def _unlink_or_enter(folder: int, name: bytes, is_top: bool) -> Optional[Tuple[int, _Level]]:
    status = os.lstat(name, dir_fd=folder)
    mode = status.st_mode
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=folder)
        return None
    if not is_top and status.st_dev != os.fstat(folder).st_dev:
        return None
    if mode & 0o500 != 0o500:
        _open_up(folder, name)
    inner = os.open(name, OPEN_FOLDER, dir_fd=folder)
    try:
        if not mode & 0o200:
            os.fchmod(inner, 0o700)
        return inner, _Level(name, _identity(inner), [os.fsencode(entry) for entry in os.listdir(inner)])
    except OSError:
        os.close(inner)
        raise


def _open_up(folder: int, name: bytes) -> None:
    if not hasattr(os, "O_PATH"):
        os.chmod(name, 0o700, dir_fd=folder, follow_symlinks=False)
        return
    # Before glibc 2.32, this is Linux's only chmod that follows no link.
    descriptor = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
    try:
        os.chmod(f"/proc/self/fd/{descriptor}", 0o700)
    finally:
        os.close(descriptor)


def _identity(descriptor: int) -> Tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
