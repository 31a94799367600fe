"""Removes the folders of jobs that have ended, and finds out what takes the room."""

import heapq
import os
import stat
import time
from collections import Counter
from contextlib import suppress
from typing import List, NamedTuple, Sequence, Tuple

from job_controller_agent.files.disks import matching, readable_tree, refusal_of_room, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.site import Folders

_MEASURING_SECONDS = 40
_IDLE_COPY_SECONDS = 86400


class Swept(NamedTuple):
    has_left_some: bool
    seconds_until_due: List[int]
    """For each folder that is still kept."""


class Usage(NamedTuple):
    size: int
    path: str


class RoomTaken(NamedTuple):
    """Each list has the largest first."""

    folders: List[Usage]
    files: List[Usage]


def move_to_trash(path: str, trash: str) -> str:
    os.makedirs(trash, exist_ok=True)
    place = f"{trash}/{os.urandom(8).hex()}"
    os.rename(path, place)
    return place


@operation("clean up")
def release_jobs(folders: Folders, fates: Sequence[Tuple[str, str]], keep_seconds: float) -> bool:
    """Takes "trash", "expire" or "keep" for each folder. One that is to expire is kept for `keep_seconds`.

    Returns True if there was no room to keep it.
    """
    is_full = any(fate == "expire" for fate, _ in fates) and bool(refusal_of_room(folders.private))
    for fate, path in fates:
        if is_full and fate != "keep":
            remove_tree(path)
        elif os.path.isdir(path):
            if not remove_tree(f"{path}/secrets") and fate != "trash":
                raise OSError(f"{path}/secrets does not go")
            if fate == "trash":
                move_to_trash(path, folders.trash)
            elif fate == "expire":
                _let_expire(path, folders.expiring, time.time() + keep_seconds)
    released = {os.path.basename(path) for _, path in fates}
    for signal in matching(folders.signals, "*"):
        if os.path.basename(signal).partition(".")[0] in released:
            unlink(signal)
    return is_full


@operation("empty the trash", LONG)
def sweep(folders: Folders) -> Swept:
    """Removes what is due."""
    now, waits = int(time.time()), []
    for link in matching(folders.expiring, "*"):
        with suppress(OSError):
            due = int(os.lstat(link).st_mtime)
            if due > now:
                waits.append(due - now)
                continue
            if _leads_to_kept_folder(link, folders):
                move_to_trash(os.readlink(link), folders.trash)
            unlink(link)
    # A step that takes such a copy just now wins the rename, or makes a new one.
    for copy in matching(folders.workspaces, "*/views/*/*"):
        with suppress(OSError):
            if os.lstat(copy).st_mtime < now - _IDLE_COPY_SECONDS:
                move_to_trash(copy, folders.trash)
    return Swept(not _empty(folders.trash), waits)


@operation("make room", LONG)
def make_room(folders: Folders) -> None:
    """Removes the trash, failed jobs' folders and kept copies now."""
    for link in matching(folders.expiring, "*"):
        with suppress(OSError):
            if not _leads_to_kept_folder(link, folders) or remove_tree(os.readlink(link)):
                unlink(link)
    drop_kept_copies(folders, "*")


@operation("remove kept copies", LONG)
def drop_kept_copies(folders: Folders, workspace_key: str) -> None:
    # A step may be taking one at this moment, so it leaves by one rename.
    for copies in matching(folders.workspaces, f"{workspace_key}/views/*"):
        with suppress(OSError):
            move_to_trash(copies, folders.trash)
    _empty(folders.trash)


@operation("measure remote_root", 2 * _MEASURING_SECONDS)
def measure_room(folders: Folders) -> RoomTaken:
    """What takes too long to measure is left out."""
    deadline = time.monotonic() + _MEASURING_SECONDS
    sizes: Counter[str] = Counter()
    files = []
    for name, status in readable_tree(folders.root):
        if time.monotonic() > deadline:
            break
        path, size = f"{folders.root}/{os.fsdecode(name)}", status.st_blocks * 512
        is_workspaces = path.startswith(f"{folders.workspaces}/")
        # A part of a workspace's folder, such as its mirror, counts by itself.
        sizes[os.fsdecode(b"/".join(name.split(b"/")[: 4 if is_workspaces else 1]))] += size
        if is_workspaces and stat.S_ISREG(status.st_mode) and status.st_size > 1 << 20:
            files.append(Usage(size, path))
    parts = [Usage(size, f"{folders.root}/{part}") for part, size in sizes.most_common(10)]
    return RoomTaken(parts, heapq.nlargest(3, files))


def _let_expire(job: str, expiring: str, due: float) -> None:
    write_file(f"{job}/fetched")
    os.makedirs(expiring, exist_ok=True)
    link = f"{expiring}/{os.path.basename(job)}"
    # A sweep must not meet the link before it has its date.
    draft = f"{job}/expiry"
    unlink(draft)
    os.symlink(job, draft)
    os.utime(draft, (due, due), follow_symlinks=False)
    os.rename(draft, link)


def _leads_to_kept_folder(link: str, folders: Folders) -> bool:
    """Is it that job's, with its results fetched?"""
    folder, job_id = os.readlink(link), os.path.basename(link)
    is_jobs = folder.startswith(f"{folders.workspaces}/") and folder.endswith(f"/jobs/{job_id}")
    return is_jobs and "/../" not in folder and os.path.isfile(f"{folder}/fetched")


def _empty(trash: str) -> bool:
    are_gone = [remove_tree(path) for path in matching(trash, "*")]
    return all(are_gone)
