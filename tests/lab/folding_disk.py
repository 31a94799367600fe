"""A disk like a Mac's: it keeps a name's spelling, and finds it in any letter case or Unicode form.

FUSE serves it from an ordinary folder, so the account must be allowed to open /dev/fuse.
"""

import contextlib
import os
import subprocess
import sys
import time
import unicodedata
from pathlib import Path

import mfusepy


@contextlib.contextmanager
def folding_disk(mount: Path, store: Path):
    for folder in (mount, store):
        folder.mkdir(exist_ok=True)
    server = subprocess.Popen([sys.executable, "-I", __file__, mount, store])
    try:
        while not os.path.ismount(mount):
            assert server.poll() is None, "FUSE did not mount the disk"
            time.sleep(0.02)
        yield mount
    finally:
        server.terminate()
        server.wait()


def _folded(name):
    return unicodedata.normalize("NFD", name).casefold()


class _Disk(mfusepy.Operations):
    use_ns = True

    def __init__(self, store):
        self._store = store

    def _real(self, path):
        place = self._store
        for name in filter(None, path.split("/")):
            names = os.listdir(place)
            place = os.path.join(place, next((n for n in names if _folded(n) == _folded(name)), name))
        return place

    def getattr(self, path, fh=None):
        status = os.lstat(self._real(path)) if path else os.fstat(fh)
        plain = ("st_mode", "st_ino", "st_nlink", "st_uid", "st_gid", "st_size", "st_blocks")
        times = {name: getattr(status, f"{name}_ns") for name in ("st_atime", "st_mtime", "st_ctime")}
        return {name: getattr(status, name) for name in plain} | times

    def readdir(self, path, fh):
        with os.scandir(self._real(path)) as listing:
            return [(item.name, {"st_ino": item.inode()}, 0) for item in listing]

    def readlink(self, path):
        return os.readlink(self._real(path))

    def mkdir(self, path, mode):
        os.mkdir(self._real(path), mode)

    def rmdir(self, path):
        os.rmdir(self._real(path))

    def unlink(self, path):
        os.unlink(self._real(path))

    def symlink(self, target, source):
        os.symlink(source, self._real(target))

    def rename(self, old, new):
        os.rename(self._real(old), self._real(new))

    def chmod(self, path, mode):
        os.chmod(self._real(path), mode)

    def truncate(self, path, length, fh=None):
        os.truncate(self._real(path), length)

    def utimens(self, path, times=None):
        os.utime(self._real(path), ns=times or (time.time_ns(),) * 2, follow_symlinks=False)

    def create(self, path, mode, flags=None):
        return os.open(self._real(path), os.O_RDWR | os.O_CREAT, mode)

    def open(self, path, flags):
        return os.open(self._real(path), flags)

    def read(self, path, size, offset, fh):
        return os.pread(fh, size, offset)

    def write(self, path, data, offset, fh):
        return os.pwrite(fh, data, offset)

    def release(self, path, fh):
        os.close(fh)


if __name__ == "__main__":
    # With no caches, since the kernel takes each spelling for a file of its own.
    uncached = {"entry_timeout": 0, "attr_timeout": 0, "negative_timeout": 0}
    with contextlib.suppress(RuntimeError):  # how it reports SIGTERM
        mfusepy.FUSE(
            _Disk(sys.argv[2]), sys.argv[1], foreground=True, nothreads=True, use_ino=True, **uncached
        )
