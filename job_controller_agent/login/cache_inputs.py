"""Large inputs. No file is ever a hard link to an entry: it would share its mtime with every equal input."""

import os
from contextlib import suppress
from typing import List, NamedTuple, Sequence

from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.disks import Path, is_plain_file, is_plain_folder, touch, unlink, write_file
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.cache import USING, Place, opened, publish
from job_controller_agent.login.calls import operation


class LargeFile(NamedTuple):
    path: bytes
    """Relative to the workspace."""
    size: int
    mode: int
    mtime_ns: int
    sha256: str

    @property
    def entry(self) -> str:
        return f"file-{self.sha256}"


@operation(USING)
def place_files(cache: Place, incoming: str, jobs_folder: str, files: Sequence[LargeFile]) -> List[bool]:
    """For each, whether the cache had it."""
    root = opened(cache)

    def place(file: LargeFile) -> bool:
        data, target = f"{root}/entries/{file.entry}/data", os.fsencode(f"{incoming}/") + file.path
        if not os.path.isfile(data):
            return False
        _note_use(root, file.entry, jobs_folder)
        with suppress(OSError):
            if _copy_in(data, incoming, file):
                if has_sum(target, file.sha256):
                    return True
                # Nothing reads an input from the cache itself, so a damaged one can go without its lock.
                unlink(data)
        remove_tree(target)
        return False

    return [place(file) for file in files]


@operation(USING)
def add_files(cache: Place, incoming: str, jobs_folder: str, files: Sequence[LargeFile], holder: str) -> None:
    """Adds those that arrived whole."""
    root = opened(cache)
    for file in files:
        own, source = f"{root}/locks/{file.entry}/{holder}", os.fsencode(f"{incoming}/") + file.path
        with suppress(OSError):
            if not is_plain_file(source):
                continue
            # What is checked is the cache's own copy, which no later upload can replace.
            _copy(source, f"{own}/data", file._replace(mode=0o440) if cache.group else file)
            if has_sum(f"{own}/data", file.sha256):
                # Others have no business with the names in a workspace.
                write_file(f"{own}/label", b"" if cache.group else os.path.basename(file.path))
                publish(root, holder, file.entry, "label", "data")
                _note_use(root, file.entry, jobs_folder)


@operation("mend the mirror")
def copy_mirrored_files(mirror: str, incoming: str, files: Sequence[LargeFile]) -> List[bool]:
    """For a mirror of version 1. Returns for each whether `incoming` has it now, with that mode and mtime."""
    return [_copy_in(os.fsencode(f"{mirror}/") + file.path, incoming, file) for file in files]


def has_sum(path: Path, sha256: str) -> bool:
    return is_plain_file(path) and checksum(os.open(path, os.O_RDONLY)) == sha256


def _note_use(root: str, entry: str, jobs_folder: str) -> None:
    """The reference is named like the workspace's folder."""
    with suppress(OSError):
        write_file(f"{root}/entries/{entry}/refs/{jobs_folder.split('/')[-2]}", f"{jobs_folder}\n")
        touch(f"{root}/entries/{entry}/used")


def _copy_in(source: Path, incoming: str, file: LargeFile) -> bool:
    """First makes real folders above its path, and removes what is at it."""
    place = os.fsencode(incoming)
    try:
        for name in file.path.split(b"/"):
            if not is_plain_folder(place):
                unlink(place)
                os.makedirs(place, 0o700)
            place += b"/" + name
        if remove_tree(place):
            _copy(source, place, file)
            return True
    except OSError:
        remove_tree(os.fsencode(f"{incoming}/") + file.path)
    return False


def _copy(source: Path, target: Path, file: LargeFile) -> None:
    copy_file(source, target)
    os.chmod(target, file.mode & 0o7777)
    os.utime(target, ns=(file.mtime_ns, file.mtime_ns))
