"""scripts/login/shared_files.sh: mending a mirror of version 1."""

from collections.abc import Sequence
from typing import NamedTuple

from job_controller_batch.link.shell import Shell
from job_controller_batch.login_node.cache import SLOWEST_DISK, CachedInput
from job_controller_batch.login_node.times import parse_time


class MirroredFile(NamedTuple):
    links: int
    mtime_ns: int | None


def list_mirrored_files(shell: Shell, mirror: str) -> dict[bytes, MirroredFile]:
    records = shell.call("list the mirror", "list_mirrored_files", mirror).split(b"\0")[:-1]
    fields = (record.split(b" ", 2) for record in records)
    return {path: MirroredFile(int(links), parse_time(mtime)) for links, mtime, path in fields}


def copy_mirrored_files(
    shell: Shell, mirror: str, incoming: str, files: Sequence[CachedInput], command_timeout: float
) -> list[bool]:
    """For each, whether `incoming` has it now, with that mode and mtime."""
    timeout = 2 * command_timeout + len(files) / 10 + sum(file.size for file in files) / SLOWEST_DISK
    data = b"".join(file.record() for file in files)
    digits = shell.call(
        "mend the mirror", "copy_mirrored_files", mirror, incoming, data=data, timeout=timeout
    )
    return [digit == "1" for digit in digits.decode()]
