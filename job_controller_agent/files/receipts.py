"""The format of a receipt, which says how a step ended and what it wrote."""

import os
import re
import stat
from typing import Dict, Iterable, List, NamedTuple, Optional, Sequence

from job_controller_agent.files import records

HEADER = b"job-controller receipt 1"
_TYPES = {stat.S_IFREG: b"f", stat.S_IFDIR: b"d", stat.S_IFLNK: b"l", stat.S_IFCHR: b"c", stat.S_IFIFO: b"p"}


_RECORD = (
    rb"entry (\S) ([0-7]{1,4}) ([0-9]{1,19}|-) (\S+) (\S+) (\S+) (\.|\./.+)"
    rb"|([0-9a-f]{64}) [ *]\./(.+)|deleted \./(.*)|([a-z_]+)=(.*)"
)


class IncompleteReceipt(Exception):
    """It may be whole at the next look."""


class Contents(NamedTuple):
    """Paths have no "./" here."""

    entries: Dict[bytes, Sequence[bytes]]
    """The words of each path's version."""
    checksums: Dict[bytes, str]
    deleted: List[bytes]
    fields: Dict[bytes, List[bytes]]


def encode(body: Iterable[bytes]) -> bytes:
    return records.joined([HEADER, *body, b"end"])


def decode(data: bytes) -> Contents:
    """Raises IncompleteReceipt, or ValueError for one that will never be usable."""
    header, *body = data.split(b"\0")
    if header != HEADER and re.fullmatch(rb"job-controller receipt [0-9]+", header) and body:
        raise ValueError("it comes from a newer job-controller")
    # NFS shows a part that has not arrived as NULs.
    if header != HEADER or body[-2:] != [b"end", b""] or not all(body[:-1]):
        raise IncompleteReceipt
    contents, pattern = Contents({}, {}, [], {}), re.compile(_RECORD, re.DOTALL)
    for record in body[:-2]:
        found = pattern.fullmatch(record)
        if not found:
            raise ValueError(f"it holds the record {record[:200]!r}")
        if found[1]:
            contents.entries[found[7][2:]] = found.group(1, 2, 3, 4, 5, 6)
        elif found[8]:
            contents.checksums[found[9]] = found[8].decode()
        elif found[11]:
            contents.fields.setdefault(found[11], []).append(found[12])
        else:
            contents.deleted.append(found[10])
    return contents


def times(user: float, system: float) -> str:
    """As bash's `times` prints them: its own, and then its children's."""
    return "0m0.0s 0m0.0s\n" + " ".join("{:.0f}m{:.3f}s".format(*divmod(each, 60)) for each in (user, system))


def cpu_seconds(printed: str) -> Optional[float]:
    """Of the children, from what `times` has printed. Its decimal mark may be the locale's."""
    used = re.findall(r"([0-9]{1,12})m([0-9]{1,2}\.[0-9]+)s", printed.replace(",", "."))[2:]
    return round(sum(60 * int(minutes) + float(rest) for minutes, rest in used), 3) if used else None


def version_of(status: os.stat_result) -> bytes:
    """ "TYPE MODE SIZE MTIME CTIME INODE", which changes whenever the file does."""
    return b"%s %o %d %d.%09d0 %d.%09d0 %d" % (
        _TYPES.get(status.st_mode & 0o170000, b"s"),
        status.st_mode & 0o7777,
        status.st_size,
        *divmod(status.st_mtime_ns, 10**9),
        *divmod(status.st_ctime_ns, 10**9),
        status.st_ino,
    )
