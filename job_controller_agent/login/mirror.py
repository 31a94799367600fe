"""The mirror of a workspace. docs/internals/protocols.md explains the stamp and the epoch.

`folder` is the workspace's folder on the cluster, and other paths are relative to the mirror.
"""

import os
import stat
from contextlib import suppress
from typing import Dict, List, Mapping, NamedTuple, Optional, Sequence, Tuple

from job_controller_agent.files import disks
from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import first_line, matching, touch, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import kind_of, walk, walk_folders
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.left import LeftPlace, check_epoch, make_writable, place_left, spare_left
from job_controller_agent.login.trash import move_to_trash


class Files(NamedTuple):
    """They go to one folder of the mirror, from the same paths under `origin`."""

    origin: str
    paths: List[bytes]
    stay: bool
    """They are copied, not moved."""


class Filling(NamedTuple):
    folders: List[bytes]
    """To be made, parents first."""
    files: List[Files]
    may_move_whole: bool
    """All is under the first folder and has one origin, so one rename does if that holds nothing else."""


class Orders(NamedTuple):
    """In the order in which they are carried out."""

    entered: List[bytes]
    """The folders that exist and are about to change."""
    spared: Dict[str, bytes]
    """By checksum, the left results that are about to be removed or replaced."""
    doomed: List[bytes]
    fillings: List[Filling]
    left: List[LeftPlace]
    modes: Dict[bytes, int]
    """Of all folders that change."""
    changes: bytes
    """For the list of changes."""


Listing = Dict[bytes, Tuple[str, int, int]]
"""The kind, mode and size of each path."""


@operation("look at the mirror")
def survey_mirror(folder: str, epoch: str) -> Optional[int]:
    """The size of the list of changes, or None if somebody else has touched the mirror."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if first_line(f"{folder}/epoch") != epoch:
            return None
        touch(f"{folder}/used")
        touch(f"{folder}/surveyed")
        stamp = os.stat(f"{folder}/stamp").st_mtime_ns
        # A folder without it may hold files of another group than the project's. list_mirror mends that.
        setgid = os.stat(folder).st_mode & stat.S_ISGID
        statuses = (status for _, status in walk_folders(os.fsencode(f"{folder}/mirror")))
        if all(each.st_mtime_ns <= stamp and each.st_mode & setgid == setgid for each in statuses):
            return os.path.getsize(f"{folder}/changes")
    return None


@operation("list the mirror", LONG)
def list_mirror(folder: str, new_epoch: str, workspace: str, *, has_left: bool) -> Tuple[int, Listing]:
    """Returns the size of the list of changes, and all that is there."""
    for name in ("jobs", "seen", "mirror"):
        os.makedirs(f"{folder}/{name}", exist_ok=True)
    write_file(f"{folder}/epoch", f"{new_epoch}\n")
    write_file(f"{folder}/path", f"{workspace}\n")
    # The traces of a purge go below. Steps wait for `lacking` instead, until tidy_left finds nothing lost.
    for name in ("used", "surveyed", "changes", *(["lacking"] if has_left else [])):
        touch(f"{folder}/{name}")
    if not has_left:
        unlink(f"{folder}/lacking")
    mirror = os.fsencode(f"{folder}/mirror/")
    _set_folder_mode(mirror, 0o755)
    for name in ("mirror", "incoming"):
        disks.give_group_of(folder, disks.paths_in(f"{folder}/{name}"))
    if not os.path.isfile(f"{folder}/stamp"):
        # Back-dated, so that a change within the same tick of a coarse clock is still newer.
        write_file(f"{folder}/stamp")
        os.utime(f"{folder}/stamp", ns=(os.stat(f"{folder}/used").st_mtime_ns - 5 * 10**9,) * 2)
    stamp, found = os.stat(f"{folder}/stamp").st_mtime_ns, dict(walk(mirror))
    for path, status in [(b"", os.stat(mirror)), *found.items()]:
        if stat.S_ISDIR(status.st_mode) and status.st_mtime_ns > stamp:
            os.utime(mirror + path, ns=(stamp, stamp))
    listing = {path: (kind_of(each), each.st_mode & 0o777, each.st_size) for path, each in found.items()}
    return os.path.getsize(f"{folder}/changes"), listing


@operation("update the mirror")
def change_mirror(folder: str, epoch: str, trash: str, orders: Orders) -> int:
    """Returns the new size of the list of changes."""
    check_epoch(folder, epoch)
    mirror, stamp = os.fsencode(f"{folder}/mirror/"), os.stat(f"{folder}/stamp").st_mtime_ns
    # A folder that somebody else has changed keeps its mtime, for the next survey to find.
    foreign = {path for path in orders.entered if os.stat(mirror + path).st_mtime_ns > stamp}
    for path in orders.entered:
        make_writable(mirror + path)
    for sha256, path in orders.spared.items():
        spare_left(folder, sha256, mirror + path)
    for path in orders.doomed:
        if disks.is_plain_folder(mirror + path):
            os.chmod(mirror + path, 0o700)
            move_to_trash(os.fsdecode(mirror + path), trash)
        else:
            unlink(mirror + path)
    for filling in orders.fillings:
        if not (filling.may_move_whole and _move_whole(mirror, filling)):
            for path in filling.folders:
                os.makedirs(mirror + path, exist_ok=True)
            for files in filling.files:
                _place(folder, files)
    for place in orders.left:
        place_left(folder, place)
    for path, mode in orders.modes.items():
        _set_folder_mode(mirror + path, mode)
        if path not in foreign:
            os.utime(mirror + path, ns=(stamp, stamp))
    size = os.path.getsize(f"{folder}/changes")
    try:
        write_file(f"{folder}/changes", orders.changes, "ab")
    except OSError:
        os.truncate(f"{folder}/changes", size)
        raise
    return size + len(orders.changes)


@operation("tidy up")
def discard_incoming(incoming: str) -> None:
    """What is left there was cut short, or changed on its way."""
    remove_tree(incoming)


@operation("resume an upload")
def adopt_partials(files: Sequence[bytes]) -> None:
    """An rsync whose link went silent still waits, with its part under a temporary name.

    Under the file's own name that part is the basis of the next try, and the old rsync cannot overwrite it.
    """
    for file in map(os.fsdecode, files):
        folder, name = os.path.split(file)
        for part in matching(folder, ".*.??????"):
            if part[:-7] == f"{folder}/.{name}" and disks.is_plain_file(part):
                with suppress(OSError):
                    os.rename(part, file)


@operation("store the workspace's files")
def date_links(folder: str, mtimes: Mapping[bytes, int]) -> None:
    for path, mtime_ns in mtimes.items():
        with suppress(FileNotFoundError):
            os.utime(os.fsencode(f"{folder}/") + path, ns=(mtime_ns, mtime_ns), follow_symlinks=False)


def _set_folder_mode(path: bytes, mode: int) -> None:
    os.chmod(path, mode | os.stat(path).st_mode & stat.S_ISGID)


def _move_whole(mirror: bytes, filling: Filling) -> bool:
    source = os.fsencode(f"{filling.files[0].origin}/") + filling.folders[0]
    expected = len(filling.folders) - 1 + sum(len(files.paths) for files in filling.files)
    with suppress(OSError):
        if sum(len(folders) + len(files) for _, folders, files in os.walk(source)) == expected:
            os.rename(source, mirror + filling.folders[0])
            return True
    return False


def _place(folder: str, files: Files) -> None:
    origin, mirror = os.fsencode(f"{files.origin}/"), os.fsencode(f"{folder}/mirror/")
    passing = os.fsencode(f"{folder}/linking.{os.urandom(6).hex()}")
    if not files.stay:
        make_writable(os.path.dirname(origin + files.paths[0]))
    for path in files.paths:
        if files.stay:
            try:
                copy_file(origin + path, passing)
            except OSError:
                # Only where a copy does not fit, since a step would see that the file has another name.
                os.link(origin + path, passing, follow_symlinks=False)
        os.rename(passing if files.stay else origin + path, mirror + path)
        if files.stay:
            unlink(passing)  # a rename between two names of one file leaves both
