"""Copies a file."""

import fcntl
import os
import stat
from contextlib import suppress

_CLONE = 0x40049409
_BLOCK = 1 << 20


def copy_file(source: bytes, target: bytes, must_clone: bool = False) -> None:
    """Or a link, to a name that is free. It keeps the mode, the times and the holes, and leaves no part."""
    status = os.lstat(source)
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(source), target)
        os.utime(target, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)
        return
    with open(os.open(source, os.O_RDONLY | os.O_NOFOLLOW), "rb", 0) as original:
        status = os.fstat(original.fileno())
        with open(target, "xb") as copy:
            try:
                if status.st_size < _BLOCK or not _clone(original.fileno(), copy.fileno()):
                    if must_clone:
                        raise OSError("the disk has no reflinks")
                    is_sparse = status.st_blocks * 512 < status.st_size - _BLOCK
                    for block in iter(lambda: original.read(_BLOCK), b""):
                        if is_sparse and block.count(0) == len(block):
                            copy.seek(len(block), os.SEEK_CUR)
                        else:
                            copy.write(block)
                    if is_sparse:
                        copy.truncate()
                    copy.flush()
                os.fchmod(copy.fileno(), stat.S_IMODE(status.st_mode))
                os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
            except OSError:
                os.unlink(target)
                raise


def _clone(original: int, copy: int) -> bool:
    with suppress(OSError):
        fcntl.ioctl(copy, _CLONE, original)
        return True
    return False
