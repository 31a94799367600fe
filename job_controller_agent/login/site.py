"""The cluster as a whole: what it has, our folder on it, and the agent's file there."""

import os
import shutil
import stat
from contextlib import suppress
from typing import Dict, NamedTuple, Sequence

from job_controller_agent.files.disks import is_plain_file, read_file, read_whole, write_whole
from job_controller_agent.login.calls import Refusal, as_text, operation
from job_controller_agent.login.ownership import check_root, name_of_account

own_file = bytearray()
"""The agent that is running."""


class Folders(NamedTuple):
    """See job_controller_batch/layout.py."""

    root: str
    private: str
    trash: str
    expiring: str
    workspaces: str
    controllers: str
    signals: str
    agents: str


class Site(NamedTuple):
    programs: Dict[str, str]
    """The path of each, or "" if it is missing."""
    variables: Dict[str, str]


@operation("look around")
def describe_site(programs: Sequence[str], variables: Sequence[str] = ()) -> Site:
    paths = {name: shutil.which(name) or "" for name in programs}
    return Site(paths, {name: os.environ.get(name, "") for name in variables})


@operation("find the account's name")
def account_name() -> str:
    return name_of_account(os.geteuid())


@operation("use remote_root")
def inspect_root(folders: Folders, version: int, group: str) -> None:
    """Raises unless we can use what is there. Changes nothing."""
    check_root(folders.root, folders.private, group)
    path = f"{folders.root}/layout"
    if not os.path.lexists(path):
        return
    status = os.lstat(path)
    # Where accounts share remote_root, the first of them has written it.
    whose = "" if status.st_uid == os.geteuid() else f" Its owner is {name_of_account(status.st_uid)}."
    if not is_plain_file(path) or status.st_mode & stat.S_IWOTH:
        raise Refusal(
            f"{path} is no plain file, or every account can write to it.{whose} "
            "Have it removed, or choose another remote_root."
        )
    if status.st_size > 100 or as_text(read_whole(path)).strip() not in ("", str(version)):
        raise Refusal(
            f"{folders.root} is not laid out as this job-controller knows it.{whose} "
            "Upgrade job-controller, or choose another remote_root."
        )


def make_private_folder(folders: Folders, version: int, group: str) -> None:
    inspect_root(folders, version, group)
    umask = os.umask(0o022)
    os.makedirs(folders.root, 0o755, exist_ok=True)
    os.umask(umask)
    os.makedirs(folders.private, 0o700, exist_ok=True)
    # Another account may have been quicker.
    check_root(folders.root, folders.private, group)


@operation("use remote_root")
def prepare_root(folders: Folders, version: int, group: str, agent: str) -> bool:
    """Returns whether our folders hand their group down, as under a project's."""
    make_private_folder(folders, version, group)
    if not os.path.exists(f"{folders.root}/layout"):
        with suppress(PermissionError):  # another account's was quicker
            write_whole(f"{folders.root}/layout", b"%d\n" % version, 0o644)
    for folder in (folders.trash, folders.expiring, folders.workspaces, folders.signals):
        os.makedirs(folder, exist_ok=True)
    # A full disk must not keep `gc` out. Each submission sees to it again.
    with suppress(OSError):
        store_agent(agent)
    return bool(os.stat(folders.trash).st_mode & stat.S_ISGID)


def store_agent(path: str) -> None:
    """Its mtime is its last use, for `gc` and for a site's purge."""
    if is_plain_file(path) and read_file(path) == own_file:
        os.utime(path)
    else:
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        write_whole(path, bytes(own_file))
