"""Reads a container's log with timestamps, which let a broken transfer go on where it was. No I/O."""

import re
from typing import NamedTuple

from job_controller.toolkit import PREFIX

GAP = f"{PREFIX}Some output may be missing here: the node rotated the log while it was not read.\n".encode()

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(?:Z|[+-]\d\d:\d\d)) ")
_LONGEST_STAMP = len("2000-01-01T00:00:00.000000000+00:00 ")


class Position(NamedTuple):
    stamp: bytes = b""
    """Of the latest line."""
    length: int = 0
    """The bytes of output with that stamp. Lines can share one."""

    @property
    def second(self) -> str:
        """The API takes no finer time to start from."""
        return re.sub(r"\.\d+", "", self.stamp.decode())


class StampedLines:
    """Takes a log that starts in the second of `position`, and returns the output that comes after it."""

    def __init__(self, position: Position) -> None:
        self._stamp, self._length = position
        self._known = position.length  # how much of that stamp's output is still to be passed over
        self._has_caught_up = not position.stamp
        self._line_start = b""
        self._is_in_line = False
        self._keeps_line = False
        self._unstamped = b""

    @property
    def position(self) -> Position:
        return Position(self._stamp, self._length)

    @property
    def complaint(self) -> str:
        """The kubelet reports some errors as a log without stamps."""
        return (self._line_start or self._unstamped).decode(errors="replace").strip()

    def feed(self, chunk: bytes) -> bytes:
        data, self._line_start = self._line_start + chunk, b""
        output, at = [], 0
        while at < len(data):
            end = data.find(b"\n", at) + 1 or len(data)
            ends_line = data[end - 1] == ord("\n")
            if not self._is_in_line:
                if match := _STAMP.match(data, at):
                    at, self._unstamped = match.end(), b""
                    output.append(self._begin_line(match[1]))
                elif not ends_line and end - at < _LONGEST_STAMP:
                    self._line_start = data[at:]
                    break
                else:
                    self._keeps_line, self._unstamped = False, data[at : min(end, at + 300)]
            if self._keeps_line:
                passed = min(self._known, end - at)
                self._known -= passed
                self._length += end - at - passed
                output.append(data[at + passed : end])
            self._is_in_line, at = not ends_line, end
        return b"".join(output)

    def _begin_line(self, stamp: bytes) -> bytes:
        self._keeps_line = self._has_caught_up or stamp >= self._stamp
        if not self._keeps_line:
            return b""
        notice = b""
        if stamp != self._stamp:
            notice = b"" if self._has_caught_up else GAP
            self._stamp, self._length, self._known = stamp, 0, 0
        self._has_caught_up = True
        return notice
