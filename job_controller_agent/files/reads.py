"""What a step found in its view, as a receipt records it. Paths have no "./", and the workspace is b""."""

import re
from typing import AbstractSet, Dict, Iterable, Iterator, List, Mapping, NamedTuple, Optional


class Version(NamedTuple):
    kind: str
    mode: int
    size: int
    mtime_ns: int


_UNKNOWN = Version("?", 0, -1, 0)


class FoundVersions(Mapping[bytes, Version]):
    """It reads a version only when asked for it, since a step may open very many files."""

    def __init__(self, data: bytes = b"") -> None:
        """`data` has "TYPE MODE SIZE MTIME./PATH" for each, joined by "//". A path's last one counts."""
        self.data = data
        self._index: Optional[Dict[bytes, bytes]] = None

    @classmethod
    def of(cls, listing: Mapping[bytes, bytes], paths: Iterable[bytes]) -> "FoundVersions":
        """Those of the paths that are in the listing. Both have "./"."""
        return cls(b"//".join([listing[path].rsplit(b" ", 2)[0] + path for path in paths if path in listing]))

    def __getitem__(self, path: bytes) -> Version:
        words = re.fullmatch(
            rb"([a-z]) ([0-7]{1,4}) (\d{1,19}) (-?\d{1,19})\.(\d{9})0", self._by_path()[path]
        )
        if not words:
            return _UNKNOWN
        mtime_ns = int(words[4]) * 10**9 + int(words[5])
        return Version(words[1].decode(), int(words[2], 8) & 0o777, int(words[3]), mtime_ns)

    def __contains__(self, path: object) -> bool:
        return path in self._by_path()

    def __iter__(self) -> Iterator[bytes]:
        return iter(self._by_path())

    def __len__(self) -> int:
        return len(self._by_path())

    def _by_path(self) -> Dict[bytes, bytes]:
        if self._index is None:
            halves = (entry.partition(b"./") for entry in self.data.split(b"//") if entry)
            self._index = {path: version for version, _, path in halves}
        return self._index


class ObservedReads(NamedTuple):
    found: FoundVersions = FoundVersions()
    """What was there at the start, of the paths that the step opened, changed or removed."""
    listed: AbstractSet[bytes] = frozenset()
    """The folders that it opened."""
    unobserved: str = ""
    """Why it may have read more than that."""
    knows_found: bool = True
    """If not, `found` may even lack a path that the step changed."""

    def records(self) -> Iterator[bytes]:
        yield b"observed=%d %s" % (self.knows_found, self.unobserved.encode(errors="replace"))
        yield b"found=" + self.found.data
        yield from (b"listed=" + folder for folder in self.listed)


def decode_reads(fields: Mapping[bytes, List[bytes]]) -> Optional[ObservedReads]:
    """None if the fields tell nothing."""
    if b"observed" not in fields:
        return None
    knows_found, _, unobserved = fields[b"observed"][-1].partition(b" ")
    found = FoundVersions(b"//".join(filter(None, fields.get(b"found", ()))))
    listed = frozenset(fields.get(b"listed", ()))
    return ObservedReads(found, listed, unobserved.decode(errors="replace"), knows_found == b"1")
