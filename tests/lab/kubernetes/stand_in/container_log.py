"""What a container printed, line by line as a container runtime keeps it."""

import threading
from collections.abc import Iterator
from datetime import UTC, datetime


class ContainerLog:
    def __init__(self) -> None:
        self._lines: list[tuple[datetime, bytes]] = []
        self._closed = False
        self._changed = threading.Condition()

    def append(self, line: bytes) -> None:
        with self._changed:
            self._lines.append((datetime.now(UTC), line))
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._closed = True
            self._changed.notify_all()

    def read(self, *, tail: int | None, follow: bool) -> Iterator[list[tuple[datetime, bytes]]]:
        """Yields the lines so far and, when following, each later batch until the container ends."""
        position = 0 if tail is None else max(0, len(self._lines) - tail)
        while True:
            with self._changed:
                while follow and not self._closed and position == len(self._lines):
                    self._changed.wait()
                batch, finished = self._lines[position:], self._closed or not follow
            position += len(batch)
            yield batch
            if finished:
                return
