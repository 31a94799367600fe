"""The folders of workspaces and controllers, and the agents, that nobody has used for long."""

import os
from contextlib import suppress
from typing import List, NamedTuple, Set

from job_controller_agent.files.disks import matching, read_file, readable_tree
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.login.cache import now_in, token_of
from job_controller_agent.login.calls import LONG, operation
from job_controller_agent.login.site import Folders
from job_controller_agent.login.submissions import AGENT_LINK
from job_controller_agent.login.trash import move_to_trash

AGENT_SECONDS = 30 * 86400


class Folder(NamedTuple):
    path: str
    last_use_ns: int
    idle_seconds: float
    size: int
    has_unfetched_jobs: bool
    has_left_results: bool
    workspace: str
    """Its path on the controller's machine."""


@operation("look for old folders", LONG)
def gc_survey(folders: Folders) -> List[Folder]:
    now = now_in(folders.private)
    tokens: Set[str] = set()
    found = []
    # A controller's jobs are in the workspaces' folders, which come first.
    for path in matching(folders.workspaces, "*") + matching(folders.controllers, "*"):
        jobs, used = _unfetched(path), _last_use(path)
        tokens.update(map(token_of, jobs))
        is_busy = bool(jobs) or not tokens.isdisjoint(map(os.path.basename, matching(path, "submissions/*")))
        size = sum({status.st_ino: status.st_size for _, status in readable_tree(path)}.values())
        has_left, workspace = os.path.exists(f"{path}/has-left"), os.fsdecode(read_file(f"{path}/path")[:-1])
        if used:
            found.append(Folder(path, used, now - used / 1e9, size, is_busy, has_left, workspace))
    return found


@operation("remove an old folder", LONG)
def gc_remove(folders: Folders, folder: Folder) -> bool:
    """False if it has been used since the survey."""
    if _unfetched(folder.path) or _last_use(folder.path) != folder.last_use_ns:
        return False
    aside = f"{folder.path}.{os.urandom(6).hex()}"
    try:
        os.rename(folder.path, aside)
    except FileNotFoundError:
        return False
    # A job that came between the look and the rename gets its folder back.
    if _unfetched(aside):
        os.rename(aside, folder.path)
        return False
    remove_tree(move_to_trash(aside, folders.trash))
    return True


@operation("remove old agents", LONG)
def remove_old_agents(folders: Folders, own_name: str) -> None:
    """With their bytecode and tools, whose names start alike. One stays while a submission links to it."""
    now = now_in(folders.private)
    links = matching(folders.controllers, f"*/submissions/*/{AGENT_LINK}")
    needed = {own_name, *(os.path.basename(os.path.realpath(link)) for link in links)}
    for path in matching(folders.agents, "*"):
        name = os.path.basename(path).partition(".")[0] + ".py"
        used = max(_mtime(path), _mtime(f"{folders.agents}/{name}")) / 1e9
        if name not in needed and used < now - AGENT_SECONDS:
            remove_tree(path)


def _unfetched(workspace: str) -> List[str]:
    """The folders of jobs that are live, or whose results are not home."""
    with suppress(FileNotFoundError, NotADirectoryError):
        jobs = [f"{workspace}/jobs/{name}" for name in os.listdir(f"{workspace}/jobs")]
        return [job for job in jobs if os.path.isdir(job) and not os.path.exists(f"{job}/fetched")]
    return []


def _last_use(folder: str) -> int:
    """The newest of the times that mark a submit or a job's end."""
    marks = matching(folder, "used", "incoming", "jobs", "signals", "jobs/*/fetched")
    return max(map(_mtime, [folder, *marks]))


def _mtime(path: str) -> int:
    with suppress(FileNotFoundError):
        return os.lstat(path).st_mtime_ns
    return 0
