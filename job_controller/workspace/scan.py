"""What is in a workspace now."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from job_controller.core.backoff import NETWORK_DISK, NETWORK_DISK_TRIES
from job_controller.errors import ControllerError, TransientError
from job_controller.workspace.paths import BOOKKEEPING, show

FILE, FOLDER, LINK, SPECIAL = "f", "d", "l", "s"
_KINDS = {stat.S_IFREG: FILE, stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}
_PASSING_ERRORS = (errno.EIO, errno.ESTALE)

Result = TypeVar("Result")


class Entry(NamedTuple):
    """One version of a path: two equal entries mean that it has not changed."""

    kind: str
    mode: int
    size: int = 0
    mtime_ns: int = 0
    ctime_ns: int = 0
    inode: int = 0


def entry_of(status: os.stat_result) -> Entry:
    kind = _KINDS.get(status.st_mode & 0o170000, SPECIAL)
    if kind == FOLDER:
        return Entry(kind, status.st_mode & 0o777)  # its times only say that what is in it has changed
    return Entry(
        kind, status.st_mode & 0o777, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino
    )


def staged_mode(kind: str, mode: int) -> int:
    """The mode of a staged copy, which its owner must be able to read."""
    return mode | (0o500 if kind == FOLDER else 0o400)


def scan(workspace: str) -> tuple[dict[bytes, Entry], list[bytes]]:
    """Everything but our own bookkeeping, and the folders that could not be read."""
    root = os.fsencode(workspace) + b"/"
    entries: dict[bytes, Entry] = {}
    unreadable = []
    folders = [b""]
    while folders:
        prefix = folders.pop()
        try:
            found = briefly_retried(_list_folder, root + prefix)
        except OSError as error:
            if error.errno in _PASSING_ERRORS:
                raise TransientError(f"Cannot read {show(root + prefix)}: {error.strerror}.") from error
            if not prefix or error.errno in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
                raise ControllerError(f"Cannot read {show(root + prefix)}: {error.strerror}.") from error
            if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                unreadable.append(prefix[:-1])
            continue
        for name, entry in found:
            path = prefix + name
            if path != BOOKKEEPING:
                entries[path] = entry
                if entry.kind == FOLDER:
                    folders.append(path + b"/")
    return entries, unreadable


def briefly_retried(read: Callable[[bytes], Result], path: bytes) -> Result:
    # One bare call goes before the usual tries, which cost too much for each file.
    try:
        return read(path)
    except OSError as error:
        if not _may_pass(error):
            raise
    return NETWORK_DISK.call(lambda: read(path), tries=NETWORK_DISK_TRIES, retry_if=_may_pass)


def _may_pass(error: Exception) -> bool:
    return isinstance(error, OSError) and error.errno in _PASSING_ERRORS


def checksum(descriptor: int) -> str:
    """Closes the descriptor."""
    digest = hashlib.sha256()
    try:
        while block := os.read(descriptor, 1 << 18):
            digest.update(block)
    finally:
        os.close(descriptor)
    return digest.hexdigest()


def _list_folder(path: bytes) -> list[tuple[bytes, Entry]]:
    found = []
    with os.scandir(path) as listing:
        for item in listing:
            try:
                found.append((item.name, entry_of(item.stat(follow_symlinks=False))))
            except FileNotFoundError:
                continue
    return found
