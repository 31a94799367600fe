"""For `doctor` and `init` alone."""

import os
from contextlib import suppress
from typing import Dict, List, Optional, Tuple

from job_controller_agent.files import records
from job_controller_agent.files.disks import read_file, unlink
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.calls import operation
from job_controller_agent.login.programs import run_command
from job_controller_agent.login.site import Folders, account_name, make_private_folder, store_agent
from job_controller_agent.login.submissions import AGENT_LINK

WRITTEN_MEBIBYTES = 16
_SCRATCH_VARIABLES = ("SCRATCH", "PSCRATCH", "SCRATCHDIR", "WORK")
_SCRATCH_DISKS = "scratch scratch/users scratch/user cluster/scratch lustre/scratch gpfs/scratch work"


@operation("look around")
def nearest_folder(path: str) -> str:
    """The first of `path` and its parents that exists."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return path


@operation("use remote_root")
def make_trial_folder(folders: Folders, version: int, group: str, path: str) -> Tuple[Optional[int], str]:
    """Returns the bytes that are free there, if df tells, and what goes wrong with writing, if anything."""
    make_private_folder(folders, version, group)
    os.makedirs(f"{path}/mirror/own")
    with suppress(OSError):  # the writing below names the cause
        store_agent(f"{path}/{AGENT_LINK}")
    free = _free_bytes(path)
    # df knows nothing of quotas, and NFS tells only at a sync.
    try:
        with open(f"{path}/filler", "wb") as file:
            file.write(os.urandom(WRITTEN_MEBIBYTES << 20))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return free, str(error.strerror)
    finally:
        unlink(f"{path}/filler")
    return free, ""


@operation("clean up")
def remove_trial_folder(folder: str, nearest: str) -> None:
    """Also the parents that were made for it, up to `nearest`, unless they have come into use."""
    if not remove_tree(folder):
        raise OSError(f"{folder} does not go")
    with suppress(OSError):
        while len(os.path.dirname(folder)) > len(nearest):
            folder = os.path.dirname(folder)
            with suppress(FileNotFoundError):
                os.rmdir(folder)


@operation("read the answer")
def read_trial_answer(folder: str) -> Dict[str, str]:
    """Empty until the job has left one."""
    return records.decode_fields(read_file(f"{folder}/answer")) or {}


@operation("look around")
def scratch_folders() -> List[Tuple[str, Optional[int]]]:
    """The likeliest first, each with its free bytes."""
    user = os.environ.get("USER") or account_name()
    named = [*(os.environ.get(name, "") for name in _SCRATCH_VARIABLES), os.path.expanduser("~/scratch")]
    folders = [*named, *(f"/{disk}/{user}" for disk in _SCRATCH_DISKS.split())]
    there = (path for path in folders if path.startswith("/") and os.path.isdir(path))
    return [(path, _free_bytes(path)) for path in there if os.access(path, os.W_OK)]


def _free_bytes(folder: str) -> Optional[int]:
    """df can be given up on, where statvfs would hang with a disk."""
    words = run_command(["df", "-k", "--output=avail", "--", folder], 10).output.split()
    return int(words[-1]) << 10 if words and words[-1].isdecimal() else None
