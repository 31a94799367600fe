"""Lets results go into an archive without being on the node's disk twice.

A file can only be shortened at its end, so its content goes first, last piece first, as PIECES/N/OFFSET.
The emptied file follows under its own name, and as PIECES/N/file, which is a hard link to it.
"""

import os
import shutil
import stat
from contextlib import contextmanager
from typing import BinaryIO, Iterable, Iterator, List

PIECES = "pieces"
PIECE_BYTES = 8 << 20
_SMALLEST_FILE = 32 << 10


def move_into_archive(archive: BinaryIO, folder: str, names: Iterable[bytes]) -> List[bytes]:
    """Writes the first members of a tar file. Returns the further names in `folder` that it must have."""
    import tarfile

    links: List[bytes] = []
    for path in (os.path.join(os.fsencode(folder), name) for name in names):
        status, own = os.lstat(path), f"{PIECES}/{len(links)}"
        is_sparse = status.st_blocks * 1024 < status.st_size
        if not stat.S_ISREG(status.st_mode) or status.st_size < _SMALLEST_FILE or is_sparse:
            continue
        os.makedirs(f"{folder}/{own}", exist_ok=True)
        try:
            os.link(path, f"{folder}/{own}/file")
        except OSError:
            continue
        links.append(f"{own}/file".encode())
        with _opened(f"{folder}/{own}/file") as file:
            for start in reversed(range(0, status.st_size, PIECE_BYTES)):
                file.seek(start)
                content, member = file.read(), tarfile.TarInfo(f"{own}/{start}")
                file.truncate(start)
                member.size = len(content)
                archive.writelines([member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)])
    return links


def join(folder: str) -> None:
    """Fills the files again, in the folder where the archive was unpacked."""
    for own, _, names in os.walk(f"{folder}/{PIECES}"):
        if "file" in names and os.path.realpath(f"{own}/file").startswith(f"{os.path.realpath(folder)}/"):
            with _opened(f"{own}/file") as file:
                for start in sorted(map(int, filter(str.isdecimal, names))):
                    with open(f"{own}/{start}", "rb") as piece:
                        shutil.copyfileobj(piece, file, PIECE_BYTES)
                    os.unlink(f"{own}/{start}")


@contextmanager
def _opened(path: str) -> Iterator[BinaryIO]:
    """For changes that leave its mode and its times alone."""
    status = os.stat(path)
    os.chmod(path, 0o600)
    with open(path, "r+b") as file:
        yield file
    os.chmod(path, stat.S_IMODE(status.st_mode))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
