"""Shows what a running step has written. It changes nothing, and opens no file that the step left alone."""

import base64
import hashlib
import os
import stat
from contextlib import ExitStack, suppress
from typing import Callable, Dict, List, NamedTuple, Optional, Sequence

from job_controller_agent.files import records
from job_controller_agent.files.disks import matching, read_file
from job_controller_agent.files.receipts import version_of
from job_controller_agent.files.walking import walk
from job_controller_agent.login.calls import Refusal, operation
from job_controller_agent.login.jobs import latest_try
from job_controller_agent.node.changes import decode_listing, inode_of, lent_paths

_MOST_LINKS = 40
# Unlike a real opening, it shows in none of the step's watches.
_PASS_THROUGH = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY


class WrittenFile(NamedTuple):
    path: bytes
    """From the workspace down, as it was asked for."""
    real_path: bytes
    """From `root` down, with no link in it."""
    size: int
    mtime_ns: int
    inode: int


class WrittenFiles(NamedTuple):
    root: bytes
    files: List[WrittenFile]
    gaps: List[str]
    """Sentences on what cannot be shown."""


@operation("list the step's files")
def list_written(
    job_folder: str, first_try: int, workspace: bytes, paths: Sequence[bytes], may_overlay: bool
) -> WrittenFiles:
    folder = f"{job_folder}/try-{latest_try(job_folder, first_try)}"
    root, scope, gaps = os.fsencode(f"{folder}/out"), read_file(f"{folder}/scope"), []
    if not os.path.exists(f"{folder}/receipt"):
        if may_overlay and scope != b".\n":
            gaps.append("With isolation: overlay, all but a step's workdir stays on its node until it ends.")
        if not scope:  # the view is still being made
            return WrittenFiles(root, [], gaps)
    before, lent = decode_listing(read_file(f"{folder}/before")), set(lent_paths(folder))
    absent = {record.split(b" ", 3)[3] for record in records.split(read_file(f"{job_folder}/absent"))}
    is_watched = read_file(f"{folder}/watched-on") == read_file("/proc/sys/kernel/random/boot_id")

    def is_as_found(path: bytes, status: os.stat_result) -> bool:
        return inode_of(before.get(b"./" + path, b"")) == b"%d" % status.st_ino

    def is_written(path: bytes, status: os.stat_result) -> bool:
        if b"./" + path in lent and is_as_found(path, status):  # the change may be a sibling's
            spare = hashlib.sha256(b"./" + path).hexdigest()[:32]
            jobs, step = os.path.split(job_folder)
            return bool(matching(os.path.dirname(jobs), f"views/spares/{spare}/*.written.{step}"))
        return before.get(b"./" + path) != version_of(status)

    def may_list(path: bytes, status: os.stat_result) -> bool:
        """A step fails if its stand-in for a folder is opened on its own machine."""
        if not (is_watched and b"./" + path in absent and is_as_found(path, status)):
            return True
        if is_written(path, status):
            gaps.append(
                f"{os.fsdecode(path)} stayed at home, and cannot be listed on the step's own machine. "
                "Name a file or folder in it."
            )
        return False

    return WrittenFiles(root, find_files(root, workspace, paths, is_written, may_list), gaps)


@operation("read the step's file")
def read_written(root: bytes, file: WrittenFile, offset: int, length: int) -> bytes:
    """In base64, since JSON would make binary data several times as long."""
    return base64.b64encode(read_piece(root, file, offset, length))


def find_files(
    root: bytes,
    workspace: bytes,
    paths: Sequence[bytes],
    is_wanted: Callable[[bytes, os.stat_result], bool],
    may_list: Callable[[bytes, os.stat_result], bool],
) -> List[WrittenFile]:
    """The files at or under the paths, where the step knows `root` as `workspace`. b"." is all of it."""
    found: Dict[bytes, WrittenFile] = {}

    def add(path: bytes, real: bytes, status: os.stat_result) -> None:
        if stat.S_ISLNK(status.st_mode):
            real = _without_links(root, workspace, real) or real
            status = os.lstat(os.path.join(root, real))
        if stat.S_ISREG(status.st_mode) and is_wanted(real, status):
            found[path] = WrittenFile(path, real, status.st_size, status.st_mtime_ns, status.st_ino)

    def add_folder(path: bytes, real: bytes) -> None:
        closed = set()
        for name, status in walk(
            os.path.join(root, real), enter=lambda name: name not in closed, on_error=lambda *_: None
        ):
            inner = os.path.normpath(os.path.join(real, name))
            if stat.S_ISDIR(status.st_mode) and not may_list(inner, status):
                closed.add(name)
            with suppress(OSError):
                add(os.path.normpath(os.path.join(path, name)), inner, status)

    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            real = _without_links(root, workspace, path)
            if real is None:
                raise Refusal(f"{os.fsdecode(path)} leads out of the workspace, or in a circle, by a link.")
            status = os.lstat(os.path.join(root, real))
            add(path, real, status)
            if stat.S_ISDIR(status.st_mode) and may_list(real, status):
                add_folder(path, real)
    return sorted(found.values())


def read_piece(root: bytes, file: WrittenFile, offset: int, length: int) -> bytes:
    """Empty if another file has taken its place. It follows no link."""
    *folders, name = file.real_path.split(b"/")
    with suppress(FileNotFoundError, NotADirectoryError), ExitStack() as held:
        descriptor = os.open(root, _PASS_THROUGH)
        held.callback(os.close, descriptor)
        for part, flags in [*((each, _PASS_THROUGH) for each in folders), (name, os.O_NONBLOCK)]:
            descriptor = os.open(part, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            held.callback(os.close, descriptor)
        if os.fstat(descriptor).st_ino == file.inode:
            return os.pread(descriptor, length, offset)
    return b""


def _without_links(root: bytes, workspace: bytes, path: bytes) -> Optional[bytes]:
    """None if it leads outside."""
    for _ in range(_MOST_LINKS):
        parts = path.split(b"/")
        if parts[0] == b"..":
            return None
        places = [os.path.join(root, *parts[: number + 1]) for number in range(len(parts))]
        link = next((number for number, place in enumerate(places) if os.path.islink(place)), None)
        if link is None:
            return path
        parts[link] = os.readlink(places[link])
        path = os.path.relpath(os.path.join(workspace, *parts), workspace)
    return None
