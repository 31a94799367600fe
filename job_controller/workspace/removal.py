"""The one routine that removes a tree on the controller's side."""

import os
import stat
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

OPEN_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass
class _Level:
    name: bytes
    identity: tuple[int, int]
    remaining: list[bytes]


def remove_tree(path: Path) -> bool:
    """Remove all that can be removed, and say whether the path is gone. If not, try again later.

    Network file systems refuse removals for a while (EBUSY on .nfs* and .panfs* files, ENOTEMPTY, ESTALE),
    so no error stops the walk. It follows no link, and holds two descriptors however deep the tree is.
    """
    with suppress(OSError):
        _remove(os.open(path.parent, os.O_RDONLY | os.O_DIRECTORY), os.fsencode(path.name))
    try:
        path.lstat()
    except OSError as error:
        return isinstance(error, FileNotFoundError | NotADirectoryError)
    return False


def _remove(folder: int, top: bytes) -> None:
    try:
        levels = [_Level(b"", _identity(folder), [top])]
        while True:
            if levels[-1].remaining:
                with suppress(OSError):
                    if entered := _unlink_or_enter(folder, levels[-1].remaining.pop()):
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


def _unlink_or_enter(folder: int, name: bytes) -> tuple[int, _Level] | None:
    mode = os.lstat(name, dir_fd=folder).st_mode
    if not stat.S_ISDIR(mode):
        os.unlink(name, dir_fd=folder)
        return None
    if mode & 0o500 != 0o500:
        # Python raises ValueError or NotImplementedError if the name has just become a link.
        with suppress(ValueError, NotImplementedError):
            os.chmod(name, 0o700, dir_fd=folder, follow_symlinks=False)
    inner = os.open(name, OPEN_FOLDER, dir_fd=folder)
    try:
        if not mode & 0o200:
            os.fchmod(inner, 0o700)
        return inner, _Level(name, _identity(inner), [os.fsencode(entry) for entry in os.listdir(inner)])
    except OSError:
        os.close(inner)
        raise


def _identity(descriptor: int) -> tuple[int, int]:
    status = os.fstat(descriptor)
    return status.st_dev, status.st_ino
