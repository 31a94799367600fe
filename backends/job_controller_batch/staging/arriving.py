"""Verifies a step's results while rsync is still fetching them, so that verifying adds little time."""

import glob
import hashlib
import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from job_controller.staging import Manifest, Tree
from job_controller_batch.link.rsync import LARGE_FILE


class ArrivingFiles:
    """`folder` must be empty at first: rsync would write again over a file that is there, however whole."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self.verified: set[bytes] = set()
        self._folder = folder
        self._manifest = manifest
        # In rsync's order. Where that differs, files are only verified later.
        self._expected = deque(sorted(manifest.files, key=lambda path: path.rpartition(b"/")))
        self._part: int | None = None
        self._digest = hashlib.sha256()

    def catch_up(self) -> None:
        with suppress(OSError), Tree(self._folder) as staged:
            while self._expected and self._is_dealt_with(staged, self._expected[0]):
                self._expected.popleft()

    def close(self) -> None:
        if self._part is not None:
            os.close(self._part)
        self._part, self._digest = None, hashlib.sha256()

    def _is_dealt_with(self, staged: Tree, path: bytes) -> bool:
        written = self._manifest.written[path]
        if (written.size or 0) < LARGE_FILE:
            if self._manifest.is_whole(staged, path):
                self.verified.add(path)
            return path in self.verified
        entry = staged.entry(path)
        if entry is None and self._part is None:
            self._open_part(self._folder / os.fsdecode(path))
        if self._part is not None:
            while block := os.read(self._part, 1 << 20):
                self._digest.update(block)
            is_that_file = entry is not None and entry.inode == os.fstat(self._part).st_ino
            if is_that_file and self._digest.hexdigest() == written.sha256:
                self.verified.add(path)
        if entry is not None:
            self.close()
        return entry is not None

    def _open_part(self, place: Path) -> None:
        """rsync writes a large file under a temporary name, from start to end, and then renames it."""
        if part := next(place.parent.glob(f".{glob.escape(place.name)}.??????"), None):
            self._part = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
