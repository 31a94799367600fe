"""scripts/login/mirror.sh: the mirror of a workspace. `folder` is the workspace's folder on the cluster."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from job_controller_batch.link.shell import Shell
from job_controller_batch.login_node.times import as_seconds


class MirrorListing(NamedTuple):
    changes_size: int
    records: list[bytes]
    """Each is "TYPE MODE SIZE PATH"."""


def survey_mirror(shell: Shell, folder: str, epoch: str) -> int | None:
    """The size of the list of changes, or None if somebody else has touched the mirror."""
    words = shell.call("look at the mirror", "survey_mirror", folder, epoch).split()
    return int(words[1]) if words else None


def list_mirror(
    shell: Shell, folder: str, new_epoch: str, workspace: str, *, has_left: bool
) -> MirrorListing:
    arguments = (folder, new_epoch, workspace, "yes" if has_left else "")
    size, *records = shell.call("list the mirror", "list_mirror", *arguments).split(b"\0")
    return MirrorListing(int(size), records[:-1])


def change_mirror(shell: Shell, folder: str, epoch: str, trash: str, orders: bytes, timeout: float) -> int:
    """Returns the new size of the list of changes."""
    arguments = (folder, epoch, trash, len(orders))
    return int(shell.call("update the mirror", "change_mirror", *arguments, data=orders, timeout=timeout))


def discard_incoming(shell: Shell, incoming: str) -> None:
    shell.call("tidy up", "discard_incoming", incoming)


def adopt_partials(shell: Shell, files: Sequence[bytes]) -> None:
    shell.call("resume an upload", "adopt_partials", *files)


def date_links(shell: Shell, folder: str, mtimes: Mapping[bytes, int]) -> None:
    paths_by_mtime = defaultdict(list)
    for path, mtime_ns in mtimes.items():
        paths_by_mtime[mtime_ns].append(b"./" + path)
    words = []
    for mtime_ns, paths in paths_by_mtime.items():
        words += [as_seconds(mtime_ns).encode(), b"%d" % len(paths), *paths]
    shell.call("store the workspace's files", "date_links", folder, data=b"\0".join([*words, b""]))
