"""The cache's folder, its locks and its entries. docs/internals/protocols.md has the protocol.

job_controller_batch/staging/cache/store.py lists the names.
A lock's state is "HOLDER BEAT", or empty if it is free.
"""

import os
import stat
from contextlib import suppress
from typing import Dict, Iterable, List, Mapping, NamedTuple, Sequence

from job_controller_agent.files import disks
from job_controller_agent.files.disks import first_line, matching, read_file, unlink, write_file
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import walk
from job_controller_agent.login.calls import Refusal, operation
from job_controller_agent.login.ownership import check_own, check_shared, id_of_group, name_of_account

USING = "use the cache"
_PARTS = ("entries", "locks", "tags", "work")


class Place(NamedTuple):
    folder: str
    group: str = ""
    """Whose accounts share it."""


class Use(NamedTuple):
    """A reference to an entry: a job's to what it runs in, a workspace's to an input, or a pull's pin."""

    name: str
    mtime_ns: int
    age: float
    account: str
    tokens: Sequence[str] = ()
    """One for each job that is not known to be fetched; empty if we can read none."""
    starting: bool = False
    """The workspace has had no job since it got the input."""


class CacheEntry(NamedTuple):
    name: str
    size: int
    idle: float
    label: str
    uses: Sequence[Use]


def opened(cache: Place) -> str:
    """Returns its folder. Until the end of this call, new files get the cache's rights."""
    root, gid = cache.folder, id_of_group(cache.group)
    if cache.group and gid not in (os.getegid(), *os.getgroups()):
        raise Refusal(f"cache.group must be one of the account's groups, and {cache.group} is not.")
    os.umask(0o007 if cache.group else 0o077)
    is_new = not all(os.path.isdir(f"{root}/{part}") for part in _PARTS)
    if is_new:
        os.makedirs(root, 0o700, exist_ok=True)
    if not cache.group:
        check_own(root, stat.S_IWGRP)
    else:
        if is_new and os.lstat(root).st_uid == os.geteuid() and not os.stat(root).st_mode & stat.S_IWOTH:
            os.chown(root, -1, gid)
            os.chmod(root, 0o2770)
        check_shared(root, cache.group)
    for part in _PARTS if is_new else ():
        os.makedirs(f"{root}/{part}", exist_ok=True)
    return root


def now_in(root: str) -> float:
    """The file system's own time, so that an age is the difference of two of its stamps."""
    disks.touch(f"{root}/clock")
    return os.stat(f"{root}/clock").st_mtime


def lock_state(root: str, name: str) -> str:
    held = matching(f"{root}/locks/{name}", "*")
    return "{} {}".format(os.path.basename(held[0]), first_line(f"{held[0]}/beat")) if held else ""


@operation(USING)
def lock(cache: Place, holder: str, dead_states: Mapping[str, str]) -> Dict[str, str]:
    """Tries each lock once, and breaks one that is in the given state. Returns their states."""
    root, states = opened(cache), {}
    draft = f"{root}/locks/.{holder}"
    for name, dead in dead_states.items():
        state = lock_state(root, name)
        if state and state == dead:
            unlock(cache, state.rpartition(" ")[0], [name])
        if not state or state == dead:
            os.makedirs(f"{draft}/{holder}", exist_ok=True)
            write_file(f"{draft}/{holder}/beat", "0\n")
            # rename(2) replaces no folder that has something in it. Its answer is not believed: NFS may
            # answer a repeated request with an error although the first one worked.
            try:
                os.rename(draft, f"{root}/locks/{name}")
            except OSError:
                remove_tree(draft)
            state = lock_state(root, name)
        states[name] = state
    return states


@operation(USING)
def beat(cache: Place, holder: str, count: int, names: Iterable[str]) -> bool:
    """False if one of the locks was lost."""
    has_all = True
    for name in names:
        try:
            write_file(f"{cache.folder}/locks/{name}/{holder}/beat", f"{count}\n")
        except OSError:
            has_all = False
    return has_all


@operation(USING)
def unlock(cache: Place, holder: str, names: Iterable[str]) -> None:
    """The path names the holder, so a late call cannot free its successor's lock."""
    root = opened(cache)
    for name in names:
        with suppress(OSError):
            os.rename(f"{root}/locks/{name}/{holder}", f"{root}/work/{holder}.{name}")
        with suppress(OSError):
            os.rmdir(f"{root}/locks/{name}")
        remove_tree(f"{root}/work/{holder}.{name}")


def publish(root: str, holder: str, entry: str, *parts: str) -> None:
    """The parts come from the holder's folder, which a robbed holder has lost."""
    own = f"{root}/locks/{entry}/{holder}"
    os.makedirs(f"{root}/entries/{entry}/refs", exist_ok=True)
    for part in parts:
        try:
            os.rename(f"{own}/{part}", f"{root}/entries/{entry}/{part}")
        except OSError:
            if not os.path.isdir(own) or os.path.exists(f"{own}/{part}"):
                raise
    disks.touch(f"{root}/entries/{entry}/used")


def refer(folder: str, part: str, job_folders: Mapping[str, str]) -> bool:
    """Gives each job a reference, if the entry has that part and is not being evicted."""
    with suppress(OSError):
        if os.path.isdir(f"{folder}/refs") and os.path.exists(f"{folder}/{part}"):
            for job_id, job_folder in job_folders.items():
                write_file(f"{folder}/refs/{job_id}", f"{job_folder}\n")
            disks.touch(f"{folder}/used")
            return True
    return False


@operation(USING)
def release(cache: Place, job_ids: Iterable[str]) -> None:
    ended = set(job_ids)
    for path in matching(
        opened(cache), *(f"entries/{kind}-*/refs/*" for kind in ("image", "built", "conda"))
    ):
        if os.path.basename(path) in ended:
            unlink(path)


@operation(USING)
def evict(cache: Place, holder: str, entry: str, ended_references: Mapping[str, int]) -> bool:
    """Takes each reference's mtime, and spares the entry if one has been renewed or added."""
    folder = f"{opened(cache)}/entries/{entry}"
    for name, mtime_ns in ended_references.items():
        with suppress(OSError):
            if os.stat(f"{folder}/refs/{name}").st_mtime_ns <= mtime_ns:
                unlink(f"{folder}/refs/{name}")
    with suppress(OSError):
        # The server refuses this while there is a reference, and refuses new references afterwards.
        with suppress(FileNotFoundError):
            os.rmdir(f"{folder}/refs")
        os.rename(folder, f"{cache.folder}/locks/{entry}/{holder}/evicted")
        return True
    return False


@operation(USING)
def list_entries(cache: Place) -> List[CacheEntry]:
    """Least recently used first."""
    root = opened(cache)
    now, entries = now_in(root), []
    for folder in matching(root, "entries/*"):
        # An environment has too many files to count each time.
        noted = first_line(f"{folder}/size")
        enter = b"refs".__eq__ if noted else None
        found = dict(walk(os.fsencode(folder), enter=enter, on_error=lambda folder, error: None))
        files = [(path, status) for path, status in found.items() if stat.S_ISREG(status.st_mode)]
        size = int(noted or 0) or sum(status.st_size for path, status in files if path.startswith(b"data"))
        references = [(os.fsdecode(path), status) for path, status in files if path.startswith(b"refs/")]
        uses = [_use(f"{folder}/{path}", status, now) for path, status in references]
        label = os.fsdecode(read_file(f"{folder}/label"))
        with suppress(FileNotFoundError):
            # The folder's own time stands if the file was purged.
            used = (found.get(b"used") or os.stat(folder)).st_mtime
            entries.append(CacheEntry(os.path.basename(folder), size, max(0, now - used), label, uses))
    return sorted(entries, key=lambda entry: -entry.idle)


@operation(USING)
def sweep_cache(cache: Place, seconds: float) -> None:
    """Removes what dead holders left that long ago, and what points at nothing."""
    root = opened(cache)
    before = now_in(root) - seconds

    def old(*patterns: str, only_own: bool = False) -> Iterable[str]:
        for path in matching(root, *patterns):
            try:
                status = os.lstat(path)
            except OSError:
                continue
            if status.st_mtime <= before and (not only_own or status.st_uid == os.geteuid()):
                yield path

    for path in old("locks/.*/*/beat"):
        remove_tree(path.rsplit("/", 2)[0])
    for path in old("locks/*/*/beat"):
        name, holder = path.split("/")[-3:-1]
        unlock(cache, holder, [name])
    for path in old("tags/*"):
        entry = first_line(path).partition(" ")[0]
        if not (entry and os.path.exists(f"{root}/entries/{entry}")):
            remove_tree(path)
    holders = set(map(os.path.basename, matching(root, "locks/*/*")))
    for path in old("work/*"):
        if os.path.basename(path) not in holders:
            remove_tree(path)
    for path in old("entries/file-*/refs/*", only_own=True):
        if not os.path.exists(first_line(path)):
            remove_tree(path)


def token_of(job: str) -> str:
    return os.fsdecode(read_file(f"{job}/token")).strip()


def _use(path: str, status: os.stat_result, now: float) -> Use:
    user = first_line(path)
    jobs, starting = [user] if user else [], False
    if user.endswith("/jobs"):
        jobs = matching(user, "*/")
        starting = not os.path.exists(user) or status.st_mtime_ns > os.stat(user).st_mtime_ns
    tokens = [token_of(job) for job in jobs if not os.path.exists(f"{job}/fetched")]
    account = name_of_account(status.st_uid)
    return Use(os.path.basename(path), status.st_mtime_ns, now - status.st_mtime, account, tokens, starting)
