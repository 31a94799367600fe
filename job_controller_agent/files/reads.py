"""What a step found in its view, as a receipt records it. Paths have no "./", and the workspace is b""."""

from typing import FrozenSet, Iterator, List, Mapping, NamedTuple, Optional


class Version(NamedTuple):
    kind: str
    mode: int
    size: int
    mtime_ns: int


class ObservedReads(NamedTuple):
    found: Mapping[bytes, Version]
    """What was there at the start, of the paths that the step opened, changed or removed."""
    listed: Mapping[bytes, FrozenSet[bytes]]
    """The folders that it opened, with the names that were in them at the start."""
    unobserved: str = ""
    """Why it may have read more than that."""
    knows_found: bool = True
    """If not, `found` may even lack a path that the step changed."""

    def records(self) -> Iterator[bytes]:
        yield b"observed=%d %s" % (self.knows_found, self.unobserved.encode(errors="replace"))
        for path, (kind, mode, size, mtime_ns) in self.found.items():
            yield b"found=%s %o %d %d %s" % (kind.encode(), mode, size, mtime_ns, path)
        for folder, names in self.listed.items():
            yield b"listed=%s//%s" % (folder, b"/".join(names))


def decode_reads(fields: Mapping[bytes, List[bytes]]) -> Optional[ObservedReads]:
    """None if the fields tell nothing, or cannot be read."""
    try:
        knows_found, _, unobserved = fields[b"observed"][-1].partition(b" ")
        found = {}
        for record in fields.get(b"found", ()):
            kind, mode, size, mtime_ns, path = record.split(b" ", 4)
            found[path] = Version(kind.decode(), int(mode, 8), int(size), int(mtime_ns))
    except (KeyError, ValueError):
        return None
    halves = (record.partition(b"//") for record in fields.get(b"listed", ()))
    listed = {folder: frozenset(filter(None, names.split(b"/"))) for folder, _, names in halves}
    return ObservedReads(found, listed, unobserved.decode(errors="replace"), knows_found == b"1")
