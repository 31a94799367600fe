"""Copies a file."""

import errno
import fcntl
import os
import stat
import time
from contextlib import suppress
from typing import BinaryIO, Optional, Tuple

READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CLONE = 0x40049409
_BLOCK, _HOLE = 1 << 20, 1 << 16


def copy_file(source: bytes, target: bytes, must_clone: bool = False) -> None:
    """Or a link, to a name that is free. It keeps the mode, the times and the holes, and leaves no part."""
    try:
        content, status = read_start(os.open(source, READ), _HOLE)
    except OSError as error:
        if error.errno != errno.ELOOP:
            raise
        status = os.lstat(source)
        os.symlink(os.readlink(source), target)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        return
    if len(content) == status.st_size and not must_clone:
        write_new(target, content, stat.S_IMODE(status.st_mode), status.st_mtime_ns)
        return
    with open(os.open(source, READ), "rb", 0) as original:
        status = os.fstat(original.fileno())
        with open(target, "xb") as copy:
            try:
                if status.st_size < _BLOCK or not _clone(original.fileno(), copy.fileno()):
                    if must_clone:
                        raise OSError("the disk has no reflinks")
                    copy_content(original, copy, status.st_blocks * 512 < status.st_size - _BLOCK)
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


def write_new(path: bytes, content: bytes, mode: int, mtime_ns: int, folder: Optional[int] = None) -> None:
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
