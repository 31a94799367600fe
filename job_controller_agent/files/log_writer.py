"""Writes a step's output to `state_dir`, and cuts it before it takes the room that the journal needs."""

import os
import sys
from contextlib import suppress

RESERVE = 64 * 1024 * 1024
"""What logs leave free. On a disk that has less, each gets a small share of what there is."""
SHARE = 32
SMALLEST, LONGEST_TAIL = 4096, 64 * 1024
PIECE = 64 * 1024


def free_bytes(file: "int | str | os.PathLike[str]") -> int:
    disk = os.statvfs(file)
    return disk.f_bavail * disk.f_frsize if disk.f_blocks else sys.maxsize  # some do not tell


class LogWriter:
    """Writes from the offset `size` on. Call `finish` at the end, which adds what was held back."""

    def __init__(self, descriptor: int, size: int = 0) -> None:
        self.size = size
        self.is_cut = False
        self._descriptor = descriptor
        self._tail = b""
        self._unwritten = 0

    def write(self, data: bytes) -> None:
        free = free_bytes(self._descriptor)
        share = max(free // SHARE, SMALLEST)
        if not self.is_cut:
            room = len(data) if free - len(data) >= RESERVE else max(share - self.size, 0)
            data = data[self._put(data[:room]) :]
        if data:
            self.is_cut = True
            self._unwritten += len(data)
            self._tail = (self._tail + data)[-min(share, LONGEST_TAIL) :]

    def finish(self) -> bool:
        """False if the disk did not even take the end."""
        lost = self._unwritten - len(self._tail)
        if lost:
            note = f"{lost} bytes of output are lost here: the disk of state_dir is nearly full. Make room."
            self._put(f"\n[job-controller] {note}\n".encode())
        return self._put(self._tail) == len(self._tail)

    def _put(self, data: bytes) -> int:
        """Returns how much of it is in the log."""
        done = 0
        try:
            while done < len(data):
                done += os.pwrite(self._descriptor, data[done:], self.size + done)
        except OSError:
            # As with a quota, which statvfs does not show. Give room back, for the note and the journal.
            kept = max(self.size - RESERVE, self.size // 2)
            with suppress(OSError):
                os.ftruncate(self._descriptor, kept)
            self._unwritten += self.size - kept
            self.size, self.is_cut = kept, True
            return 0
        self.size += done
        return done
