"""scripts/login/left.sh: results that stay on the cluster. `folder` is the workspace's folder there."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from job_controller_batch.link.shell import Shell
from job_controller_batch.login_node.cache import SLOWEST_DISK
from job_controller_batch.login_node.times import parse_time

PARKED, MIRRORED = b"left/", b"mirror/"
"""How the paths in a listing start."""
# Walking a mirror of millions of files takes this long on a busy file system.
_PATIENCE = 3600


class Listed(NamedTuple):
    size: int
    mtime_ns: int | None


class StepsFile(NamedTuple):
    sha256: str
    size: int
    path: bytes
    """Absolute."""


def list_left(shell: Shell, folder: str, *, with_mirror: bool) -> dict[bytes, Listed]:
    places = ("left", "mirror") if with_mirror else ("left",)
    answer = shell.call("look for left results", "list_left", folder, *places, timeout=_PATIENCE)
    records = (record.split(b" ", 2) for record in answer.split(b"\0")[:-1])
    return {path: Listed(int(size), parse_time(mtime)) for size, mtime, path in records}


def checksum_files(shell: Shell, folder: str, sizes: Mapping[bytes, int]) -> dict[bytes, str]:
    """Without those that have gone."""
    if not sizes:
        return {}
    timeout = _PATIENCE + sum(sizes.values()) / SLOWEST_DISK
    answer = shell.call("read left results", "checksum_files", folder, data=_joined(sizes), timeout=timeout)
    return {
        path: found.decode() for path, found in zip(sizes, answer.split(b"\0")[:-1], strict=True) if found
    }


def take_left(shell: Shell, folder: str, files: Sequence[StepsFile], *, stays: bool) -> set[str]:
    """Returns the checksums of those that are neither whole in the job's folder nor in left/ already."""
    data = _joined(word for file in files for word in (file.sha256.encode(), b"%d" % file.size, file.path))
    answer = shell.call(
        "keep results", "take_left", folder, "yes" if stays else "", data=data, timeout=_PATIENCE
    )
    return set(answer.decode().split())


def tidy_left(
    shell: Shell,
    folder: str,
    epoch: str,
    unneeded: Collection[bytes],
    lost: Iterable[bytes],
    *,
    has_any: bool,
) -> None:
    """`unneeded` are names in left/. While any path is `lost`, no step starts."""
    arguments = (folder, epoch, "yes" if has_any else "", len(unneeded))
    shell.call(
        "tidy left results", "tidy_left", *arguments, data=_joined([*unneeded, *lost]), timeout=_PATIENCE
    )


def _joined(words: Iterable[bytes]) -> bytes:
    return b"".join(word + b"\0" for word in words)
