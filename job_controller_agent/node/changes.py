"""Finds what a step has changed, by comparing two listings of its files."""

import os
import stat
from itertools import chain
from typing import Collection, Dict, Iterable, Iterator, List, NamedTuple, Optional, Sequence

from job_controller_agent.files.disks import read_file
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.receipts import version_of
from job_controller_agent.files.removal import OPEN_FOLDER
from job_controller_agent.files.walking import walk
from job_controller_agent.files.wording import first_few
from job_controller_agent.node.side_by_side import side_by_side

Listing = Dict[bytes, bytes]
"""The version of each path. The top is b".", and other paths start with b"./"."""

MTIME, CTIME = 3, 4
_SPARSE_FROM = 8 << 20


class Changes(NamedTuple):
    written: Listing
    deleted: Sequence[bytes]
    checksums: Dict[bytes, str]
    is_seeded: bool = False
    """The results lie among inputs."""
    is_sparse: bool = False

    @property
    def size(self) -> int:
        return sum(size_of(self.written[path]) for path in self.checksums)

    def records(self) -> Iterator[bytes]:
        """For a receipt."""
        yield from (b"entry %s %s" % (version, path) for path, version in self.written.items())
        yield from (b"%s  %s" % (sha256.encode(), path) for path, sha256 in self.checksums.items())
        yield from (b"deleted " + path for path in self.deleted)
        yield from [b"seeded=yes"] * self.is_seeded + [b"sparse=yes"] * self.is_sparse


def is_folder(version: bytes) -> bool:
    return version.startswith(b"d")


def of_kind(listing: Listing, kind: bytes) -> List[bytes]:
    letter = kind[0]
    return [path for path, version in listing.items() if version[0] == letter]


def size_of(version: bytes) -> int:
    return int(version.split(b" ", 3)[2])


def inode_of(version: bytes) -> bytes:
    return version.rpartition(b" ")[2]


def parent(path: bytes) -> bytes:
    return path.rpartition(b"/")[0]


def time_of(version: bytes, which: int) -> int:
    """In nanoseconds. `which` is MTIME or CTIME."""
    seconds, _, fraction = version.split()[which].partition(b".")
    return int(seconds) * 10**9 + int(fraction[:9])


def shown(paths: Collection[bytes]) -> str:
    """For a message."""
    return first_few(sorted(os.fsdecode(path[2:]) for path in paths), 5)


def with_folders_above(paths: Iterable[bytes], top: bytes = b".") -> List[bytes]:
    """Each folder comes before what it holds."""
    found = {top}
    for path in paths:
        while path not in found:
            found.add(path)
            path = parent(path)
    return sorted(found)


def list_tree(root: bytes, top: bytes = b".") -> Listing:
    """What its owner cannot read is made readable, after it has been listed."""
    start, listing = root + top[1:], {}
    for below, status in chain([(b"", os.lstat(start))], walk(start)):
        path = top + b"/" + below if below else top
        listing[path] = version_of(status)
        needed = 0o500 if stat.S_ISDIR(status.st_mode) else 0o400
        if status.st_mode & needed != needed:
            os.chmod(root + path[1:], stat.S_IMODE(status.st_mode) | needed)
    return listing


def relist(root: bytes, before: Listing, touched: Collection[bytes]) -> Optional[Listing]:
    """What `list_tree` would give, if only those paths were used. None or an OSError if it might not."""
    after, has_new_names = dict(before), {parent(path) for path in touched if path not in before}
    top = os.open(root, OPEN_FOLDER)
    try:
        for path in chain(of_kind(before, b"d"), touched):
            status = os.lstat(path, dir_fd=top)
            version = version_of(status)
            if version == before.get(path):
                continue
            if is_folder(version):
                is_explained = path in before and (path in has_new_names or path in touched)
                if not is_explained or status.st_mode & 0o500 != 0o500:
                    return None
            elif status.st_nlink > 1 or not status.st_mode & 0o400:
                return None
            after[path] = version
    finally:
        os.close(top)
    return after


def encode_listing(listing: Listing) -> bytes:
    """Paths and versions take turns."""
    return b"\0".join([*chain.from_iterable(listing.items()), b""])


def decode_listing(data: bytes) -> Listing:
    words = iter(data.split(b"\0")[:-1])
    if data.startswith(b"."):
        return dict(zip(words, words))
    # Version 1 has records "VERSION PATH".
    halves = (record.partition(b" .") for record in words)
    return {b"." + path: version for version, _, path in halves}


def compare(root: bytes, before: Listing, after: Listing, lent: Iterable[bytes] = ()) -> Changes:
    """Each new link to a lent file changes its ctime, and that is no write."""
    written = {path: version for path, version in after.items() if before.get(path) != version}
    for path in lent:
        if path in written and inode_of(written[path]) == inode_of(before[path]):
            del written[path]

    def hashed(paths: Iterable[bytes]) -> Dict[bytes, str]:
        return {path: checksum(os.open(root + path[1:], os.O_RDONLY | os.O_NOFOLLOW)) for path in paths}

    files, found = of_kind(written, b"f"), {}
    for some in side_by_side(hashed, files):
        found.update(some)
    checksums = {path: found[path] for path in files}
    large = (os.lstat(root + path[1:]) for path in files if size_of(written[path]) >= _SPARSE_FROM)
    is_sparse = any(status.st_blocks * 5120 <= status.st_size * 9 for status in large)
    return Changes(written, sorted(before.keys() - after.keys()), checksums, len(before) > 1, is_sparse)


def lent_paths(try_folder: str) -> List[bytes]:
    """TRY/lent has a line " INODE PATH" for each."""
    return [line.split(b" ", 2)[2] for line in read_file(f"{try_folder}/lent").split(b"\n")[:-1]]


def salvage(try_folder: str) -> List[bytes]:
    """A receipt's records for a try that left none, from what it wrote down before its command began."""
    top, out = read_file(f"{try_folder}/scope")[:-1], os.fsencode(f"{try_folder}/out")
    before = decode_listing(read_file(f"{try_folder}/before"))
    lent = lent_paths(try_folder)
    return list(compare(out, before, list_tree(out, top), lent).records()) if top and before else []
