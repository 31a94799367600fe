"""Left results. Each is at its path in the mirror, or waits in left/ under its checksum.

`folder` is the workspace's folder. docs/internals/protocols.md has the whole story.
"""

import os
import stat
from contextlib import suppress
from typing import Dict, Iterable, NamedTuple, Sequence, Set

from job_controller_agent.files import disks, records
from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import first_line, matching, touch, unlink, write_file
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.walking import walk
from job_controller_agent.login.calls import LONG, operation

PARKED, MIRRORED = b"left/", b"mirror/"
"""How the paths in a listing start."""


class Listed(NamedTuple):
    size: int
    mtime_ns: int
    links: int


class StepsFile(NamedTuple):
    sha256: str
    size: int
    path: bytes
    """Absolute."""


class LeftPlace(NamedTuple):
    """Where a left result belongs in the mirror."""

    path: bytes
    sha256: str
    mode: int
    mtime_ns: int
    twin: bytes
    """A path in the mirror that has the same bytes, if left/ has none."""


@operation("look for left results", LONG)
def list_left(folder: str, *, with_mirror: bool) -> Dict[bytes, Listed]:
    def unless_gone(_: bytes, error: OSError) -> None:
        if not isinstance(error, FileNotFoundError):
            raise error

    return {
        place + path: Listed(status.st_size, status.st_mtime_ns, status.st_nlink)
        for place in ([PARKED, MIRRORED] if with_mirror else [PARKED])
        for path, status in walk(os.fsencode(f"{folder}/") + place, on_error=unless_gone)
        if stat.S_ISREG(status.st_mode)
    }


@operation("read left results")
def checksum_files(folder: str, paths: Iterable[bytes]) -> Dict[bytes, str]:
    """Without those that have gone."""
    files = {path: os.fsencode(f"{folder}/") + path for path in paths}
    return {
        path: checksum(os.open(file, os.O_RDONLY)) for path, file in files.items() if os.path.isfile(file)
    }


@operation("keep results", LONG)
def take_left(folder: str, files: Sequence[StepsFile], *, stays: bool) -> Set[str]:
    """Moves each to left/. If it `stays`, it keeps its old name too, where it can.

    Returns the checksums of those that are neither whole in the job's folder nor in left/ already.
    """
    os.makedirs(f"{folder}/left", exist_ok=True)
    with suppress(OSError):
        touch(f"{folder}/has-left")
    for sha256, size, path in files:
        parked = f"{folder}/left/{sha256}"
        if disks.is_plain_file(path) and os.path.getsize(path) == size:
            make_writable(os.path.dirname(path))
            if not _is_same(path, parked):
                _park(path, parked, stays=stays)
            elif not stays:
                unlink(path)
    taken = {file.sha256 for file in files if os.path.isfile(f"{folder}/left/{file.sha256}")}
    # It is the only copy. Not every file system can sync a folder.
    for name in (*taken, "."):
        with suppress(OSError):
            descriptor = os.open(f"{folder}/left/{name}", os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
    return {file.sha256 for file in files} - taken


@operation("tidy left results", LONG)
def tidy_left(
    folder: str, epoch: str, unneeded: Iterable[bytes], lost: Iterable[bytes], *, has_any: bool
) -> None:
    """`unneeded` are names in left/. While any path is `lost`, no step starts."""
    check_epoch(folder, epoch)
    doomed = set(unneeded)
    # A job that is still to be published, or fetched again, has no placeholders yet.
    for receipt in matching(folder, "jobs/*/try-*/receipt") if doomed else ():
        if not os.path.exists(f"{os.path.dirname(os.path.dirname(receipt))}/fetched"):
            with suppress(FileNotFoundError):
                text = disks.read_whole(receipt)
                doomed = {name for name in doomed if name not in text}
    for name in doomed:
        unlink(os.fsencode(f"{folder}/left/") + name)
    # For gc. It is touched each time, so that no purge by age takes it before the results.
    if has_any:
        with suppress(OSError):
            touch(f"{folder}/has-left")
    else:
        unlink(f"{folder}/has-left")
    lacking = records.joined(lost)
    if lacking:
        write_file(f"{folder}/lacking", lacking)
    else:
        unlink(f"{folder}/lacking")


def spare_left(folder: str, sha256: str, path: bytes) -> None:
    """Before that file of the mirror is removed or replaced. Steps see it until then."""
    if disks.is_plain_file(path) and not os.path.isfile(f"{folder}/left/{sha256}"):
        os.makedirs(f"{folder}/left", exist_ok=True)
        _park(path, f"{folder}/left/{sha256}", stays=True)


def place_left(folder: str, place: LeftPlace) -> None:
    mirror, parked = os.fsencode(f"{folder}/mirror/"), f"{folder}/left/{place.sha256}"
    if not os.path.isfile(parked):
        os.makedirs(f"{folder}/left", exist_ok=True)
        part = os.fsencode(f"{folder}/left/part.{os.urandom(6).hex()}")
        copy_file(mirror + place.twin, part)
        os.rename(part, parked)
    os.chmod(parked, place.mode)
    os.utime(parked, ns=(place.mtime_ns, place.mtime_ns))
    if _is_same(parked, mirror + place.path):
        unlink(parked)
    else:
        os.rename(parked, mirror + place.path)


def check_epoch(folder: str, epoch: str) -> None:
    """A request that a broken link delivers late must not undo what has happened since."""
    if first_line(f"{folder}/epoch") != epoch:
        raise OSError("the mirror has been listed anew")


def make_writable(folder: bytes) -> None:
    if not os.access(folder, os.W_OK):
        os.chmod(folder, stat.S_IMODE(os.stat(folder).st_mode) | stat.S_IWUSR)


def _park(path: bytes, parked: str, *, stays: bool) -> None:
    if stays:
        with suppress(OSError):
            part = f"{os.path.dirname(parked)}/part.{os.urandom(6).hex()}"
            os.link(path, part)
            os.rename(part, parked)
            return
    make_writable(os.path.dirname(path))
    os.rename(path, parked)


def _is_same(one: disks.Path, other: disks.Path) -> bool:
    with suppress(FileNotFoundError):
        return os.path.samestat(os.lstat(one), os.lstat(other))
    return False
