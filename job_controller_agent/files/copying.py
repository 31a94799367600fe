"""Copies a file."""

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress
from typing import BinaryIO, Optional, Tuple

from job_controller_agent.files.disks import Path

READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CLONE = 0x40049409
_BLOCK, _HOLE = 1 << 20, 1 << 16


def copy_file(source: Path, target: Path, must_clone: bool = False) -> None:
    """Or a link, to a name that is free. It keeps the mode, the times and the holes, and leaves no part."""
    try:
        original = os.open(source, READ)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        status = os.lstat(source)
        os.symlink(os.readlink(os.fsencode(source)), target)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        return
    try:
        status = os.fstat(original)
        is_small = status.st_size <= _HOLE and not must_clone
        content = os.read(original, _HOLE + 1) if is_small else b""
        if is_small and len(content) == status.st_size:
            write_new(target, content, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
        else:
            _copy_large(original, status, target, must_clone)
    finally:
        os.close(original)


def link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except OSError:
        copy_file(source, target)


def _copy_large(original: int, status: os.stat_result, target: Path, must_clone: bool) -> None:
    with open(original, "rb", 0, closefd=False) as file, open(target, "xb") as copy:
        try:
            file.seek(0)
            if status.st_size < _BLOCK or not _clone(original, copy.fileno()):
                if must_clone:
                    raise OSError("the disk has no reflinks")
                copy_content(file, copy, status.st_blocks * 512 < status.st_size - _BLOCK)
            os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode))
            os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        except OSError:
            os.unlink(target)
            raise


def read_start(descriptor: int, size: int) -> Tuple[bytes, os.stat_result]:
    """At most so many bytes, and the file's status after that. Closes the descriptor."""
    try:
        return os.read(descriptor, size), os.fstat(descriptor)
    finally:
        os.close(descriptor)


def write_new(path: Path, content: bytes, mode: int, mtime_ns: int, folder: Optional[int] = None) -> None:
    """With the fewest calls, since small files come in great numbers. It leaves no part."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    try:
        while content:
            content = content[os.write(descriptor, content) :]
        os.fchmod(descriptor, mode)
        os.utime(descriptor, ns=(int(time.time() * 1e9), mtime_ns))
    except OSError:
        os.unlink(path, dir_fd=folder)
        raise
    finally:
        os.close(descriptor)


def copy_content(original: BinaryIO, copy: BinaryIO, makes_holes: bool) -> None:
    for block in iter(lambda: original.read(_HOLE if makes_holes else _BLOCK), b""):
        if makes_holes and block == bytes(len(block)):
            copy.seek(len(block), os.SEEK_CUR)
        else:
            copy.write(block)
    if makes_holes:
        copy.truncate()
    copy.flush()


def _clone(original: int, copy: int) -> bool:
    with suppress(OSError):
        fcntl.ioctl(copy, _CLONE, original)
        return True
    return False
