"""The format of a receipt, which says how a step ended and what it wrote."""

import os
import stat
from typing import Iterable

from job_controller_agent.files import records

HEADER = b"job-controller receipt 1"
_TYPES = {stat.S_IFREG: b"f", stat.S_IFDIR: b"d", stat.S_IFLNK: b"l", stat.S_IFCHR: b"c", stat.S_IFIFO: b"p"}


def encode(body: Iterable[bytes]) -> bytes:
    return records.joined([HEADER, *body, b"end"])


def times(user: float, system: float) -> str:
    """As bash's `times` prints them: its own, and then its children's."""
    return "0m0.0s 0m0.0s\n" + " ".join("{:.0f}m{:.3f}s".format(*divmod(each, 60)) for each in (user, system))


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
