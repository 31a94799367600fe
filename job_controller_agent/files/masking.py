"""Keeps the values of secrets out of a log."""

from typing import Iterable

MASK = b"***"
# Shorter ones would turn up in any text.
_SHORTEST = 4


class Masker:
    """For output that comes in pieces. Each line of a value is masked on its own too."""

    def __init__(self, values: Iterable[bytes]) -> None:
        parts = {part for value in values for part in (value, *map(bytes.strip, value.splitlines()))}
        self._parts = sorted((part for part in parts if len(part) >= _SHORTEST), key=len, reverse=True)
        self._pattern, self._held = None, b""
        if self._parts:
            import re  # a tenth of a local step's cost, and few steps have secrets

            self._pattern = re.compile(b"|".join(map(re.escape, self._parts)))

    def feed(self, data: bytes) -> bytes:
        """Holds back an end that may be the start of a value."""
        if not self._pattern:
            return data
        data = self._held + data
        starts = range(max(0, len(data) - len(self._parts[0]) + 1), len(data))
        cut = next((at for at in starts if self._may_go_on(data[at:])), len(data))
        for found in self._pattern.finditer(data):
            if found.start() < cut < found.end():
                cut = found.start()
        self._held = data[cut:]
        return self._pattern.sub(MASK, data[:cut])

    def finish(self) -> bytes:
        held, self._held = self._held, b""
        return self._pattern.sub(MASK, held) if self._pattern else held

    def _may_go_on(self, end: bytes) -> bool:
        return any(len(part) > len(end) and part.startswith(end) for part in self._parts)
