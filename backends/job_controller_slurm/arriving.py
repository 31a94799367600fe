"""Checksums large files while rsync is still writing them, so that verifying them adds no time."""

import glob
import hashlib
import os
import threading
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

MOST_FILES = 32
_PAUSE = 0.02


class ArrivingFiles:
    """Works during its `with` block. A file that it misses is simply checksummed afterwards."""

    def __init__(self, sizes: Mapping[Path, int]) -> None:
        self._waiting = dict(sorted(sizes.items(), key=lambda item: -item[1])[:MOST_FILES])
        self._checksums: dict[Path, tuple[os.stat_result, str]] = {}
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._run, name="checksums", daemon=True)
        self.checksums: dict[Path, str] = {}
        """Filled at the end of the block, for the files that rsync has put in place."""

    def __enter__(self) -> Self:
        if self._waiting:
            self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        if self._thread.ident:
            self._thread.join()

    def _run(self) -> None:
        # Files stay open to the end, so that no other can get the inode of one that rsync has thrown away.
        with ExitStack() as opened:
            while not self._ended.wait(_PAUSE):
                for path in list(self._waiting):
                    # rsync writes to a temporary name, from start to end, and then renames.
                    for part in path.parent.glob(f".{glob.escape(path.name)}.??????"):
                        with suppress(OSError):
                            descriptor = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                            opened.callback(os.close, descriptor)
                            found = self._follow(descriptor, self._waiting.pop(path))
                            self._checksums[path] = (os.fstat(descriptor), found)
                        break
            for path, (status, found) in self._checksums.items():
                with suppress(OSError):
                    if os.path.samestat(status, now := path.lstat()) and now.st_size == status.st_size:
                        self.checksums[path] = found

    def _follow(self, descriptor: int, size: int) -> str:
        digest, is_last_look = hashlib.sha256(), False
        while size > 0 and not is_last_look:
            is_last_look = self._ended.wait(_PAUSE)
            while block := os.read(descriptor, 1 << 20):
                digest.update(block)
                size -= len(block)
        return digest.hexdigest()
