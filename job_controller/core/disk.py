"""Makes what was written survive a power cut."""

import ctypes
import errno
import os
from collections.abc import Callable, Collection
from contextlib import suppress

SYNCED_SINGLY = 16
"""Up to so many paths are synced one by one, which does not wait for other programs' writes."""

_syncfs = getattr(ctypes.CDLL(None, use_errno=True), "syncfs", None)


def sync_paths(root: str | os.PathLike[str], paths: Collection[bytes]) -> None:
    """Files and folders under `root`. A file's name is on disk only once its folder is. Raises OSError."""
    if len(paths) <= SYNCED_SINGLY:
        with suppress(PermissionError):  # what cannot be opened is synced with all the rest
            for path in paths:
                _sync(os.path.join(os.fsencode(root), path), os.fsync)
            return
    sync_file_system(root)


def sync_file_system(folder: str | os.PathLike[str]) -> None:
    _sync(os.fsencode(folder), _sync_all)


def _sync_all(descriptor: int) -> None:
    if _syncfs is None:
        os.sync()
    elif _syncfs(descriptor):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def _sync(path: bytes, sync: Callable[[int], None]) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            sync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        is_removed = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        knows_no_sync = error.errno in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)
        if not (is_removed or knows_no_sync):
            raise
