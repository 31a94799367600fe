"""What a shared disk needs beyond a local one."""

import errno
import os
import stat
from contextlib import suppress
from typing import Iterable, Union

Path = Union[str, bytes]


def refusal_of_room(folder: str) -> str:
    """The system's words if the disk or quota is full. statvfs knows no quotas, and zeros may be free."""
    probe = f"{folder}/room.{os.getpid()}"
    try:
        with open(probe, "wb") as file:
            file.write(os.urandom(1 << 18))
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return os.strerror(error.errno)
    finally:
        with suppress(OSError):
            os.unlink(probe)
    return ""


def refresh(path: Path) -> None:
    """NFS remembers for up to a minute what a file or folder holds. Opening it makes NFS ask again."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def give_group_of(folder: Path, paths: Iterable[Path]) -> None:
    """If the folder hands its group down, as a project's does, the paths get it and hand it down too.

    Quotas are counted by it.
    """
    model = os.stat(folder)
    for path in paths if model.st_mode & stat.S_ISGID else ():
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_gid != model.st_gid:
                os.lchown(path, -1, model.st_gid)
            if stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_ISGID:
                os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_ISGID)


def read_file(path: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError:
        return b""


def write_file(path: Path, content: bytes = b"", mode: str = "wb") -> None:
    with open(path, mode) as file:
        file.write(content)
