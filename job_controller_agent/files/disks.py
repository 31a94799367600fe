"""What a shared disk needs beyond a local one."""

import errno
import os
import stat
from contextlib import suppress
from typing import Iterable, Iterator, List, Tuple, Union

from job_controller_agent.files.walking import Found, walk

Path = Union[str, bytes]
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


def refusal_of_room(folder: str) -> str:
    """The system's words if the disk or quota is full. statvfs knows no quotas, and zeros may be free."""
    probe = f"{folder}/room.{os.getpid()}"
    try:
        with open(probe, "wb") as file:
            file.write(os.urandom(1 << 18))
    except OSError as error:
        if error.errno in NO_ROOM:
            return str(error.strerror)
    finally:
        with suppress(OSError):
            os.unlink(probe)
    return ""


def refresh(path: Path) -> None:
    """NFS remembers for up to a minute what a file or folder holds. Opening it makes NFS ask again."""
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def give_group_of(folder: Path, paths: Iterable[Path]) -> None:
    """If the folder hands its group down, as a project's does, the paths get it and hand it down too.

    Quotas are counted by it.
    """
    model = os.stat(folder)
    for path in paths if model.st_mode & stat.S_ISGID else ():
        with suppress(OSError):
            status = os.lstat(path)
            if status.st_gid != model.st_gid:
                os.lchown(path, -1, model.st_gid)
            if stat.S_ISDIR(status.st_mode) and not status.st_mode & stat.S_ISGID:
                os.chmod(path, stat.S_IMODE(status.st_mode) | stat.S_ISGID)


def read_whole(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_file(path: Path) -> bytes:
    """Empty if it cannot be read."""
    try:
        return read_whole(path)
    except OSError:
        return b""


def read_part(path: Path, offset: int, length: int) -> Tuple[bytes, int]:
    """With the file's size. A negative offset counts from its end. A file that is not there is empty."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        start = max(0, size + offset) if offset < 0 else min(offset, size)
        return os.pread(file.fileno(), min(length, size - start), start), size
    return b"", 0


def first_line(path: Path) -> str:
    """Empty unless the line is there, and whole."""
    line, end, _ = read_file(path).partition(b"\n")
    return os.fsdecode(line) if end else ""


def write_file(path: Path, content: Union[str, bytes] = b"", mode: str = "wb") -> None:
    try:
        with open(path, mode) as file:
            file.write(os.fsencode(content))
    except OSError as error:
        error.filename = path
        raise


def write_whole(path: str, content: Union[str, bytes], mode: int = 0o600) -> None:
    """Nobody sees a part of it."""
    draft = os.path.join(os.path.dirname(path), f"draft-{os.urandom(6).hex()}")
    os.close(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    try:
        write_file(draft, content)
        os.chmod(draft, mode)
        os.rename(draft, path)
    finally:
        unlink(draft)


def touch(path: Path) -> None:
    write_file(path, mode="ab")
    os.utime(path)


def unlink(path: Path) -> None:
    with suppress(FileNotFoundError, NotADirectoryError):
        os.unlink(path)


def has_content(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def is_plain_file(path: Path) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def is_plain_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def matching(folder: str, *patterns: str) -> List[str]:
    import glob  # a step that is not packed would pay for it at its start

    return [path for pattern in patterns for path in sorted(glob.glob(f"{glob.escape(folder)}/{pattern}"))]


def readable_tree(root: Path) -> Iterator[Found]:
    """Like `walk`, without what cannot be read."""
    return walk(os.fsencode(root), on_error=lambda folder, error: None)


def paths_in(root: Path) -> Iterator[bytes]:
    """The root comes first."""
    top = os.fsencode(root)
    yield top
    yield from (top + b"/" + path for path, _ in readable_tree(top))
