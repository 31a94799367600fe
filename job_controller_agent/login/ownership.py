"""Refuses folders that another account made or can change. It could read the data there, and alter jobs."""

import grp
import os
import pwd
import stat
from contextlib import suppress
from functools import lru_cache

from job_controller_agent.files.disks import matching
from job_controller_agent.login.calls import Refusal

_ELSEWHERE = "choose another remote_root"
_TAINTED = f"Others may have changed what is in it. Have it moved away, or {_ELSEWHERE}."


@lru_cache(None)
def name_of_account(uid: int) -> str:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_name
    return str(uid)


@lru_cache(None)
def id_of_group(group: str) -> int:
    """-1 if there is none of that name."""
    with suppress(KeyError):
        return grp.getgrnam(group).gr_gid
    return int(group) if group.isdecimal() else -1


def check_root(root: str, private: str, group: str) -> None:
    """Of what exists so far. The members of `group`, who share a cache, trust each other."""
    _check_way(private, group)
    if os.path.isdir(root):
        status = os.stat(root)
        if not _is_trusted(status, group):
            raise _foreign(root, status, f"It could replace our folder there. Please {_ELSEWHERE}.")
        if _strangers_write(status, group) and not status.st_mode & stat.S_ISVTX:
            raise _renamable(root)
    check_own(private)
    if os.path.isdir(private):
        # A default ACL gives the group rights that it cannot use while the top is shut.
        unused = 0 if os.stat(private).st_mode & stat.S_IXGRP else stat.S_IWGRP
        for path in matching(private, "*", "agent/*", "cache-*/*", "controllers/*", "workspaces/*"):
            check_own(path, unused)


def check_own(path: str, unused_rights: int = 0) -> None:
    """It must be the account's alone, if it exists. So must a link, and what that leads to."""
    with suppress(FileNotFoundError, NotADirectoryError):
        for look in (os.lstat, os.stat):
            status = look(path)
            if status.st_uid != os.geteuid():
                raise _foreign(path, status, _TAINTED)
        if status.st_mode & 0o022 & ~unused_rights and _strangers_write(status, ""):
            raise _writable(path, status)


def check_shared(path: str, group: str) -> None:
    """It must be the group's alone, if it exists."""
    with suppress(FileNotFoundError):
        for look in (os.lstat, os.stat):
            status = look(path)
            if not _is_trusted(status, group):
                raise _foreign(path, status, _TAINTED)
        if _strangers_write(status, group):
            raise _writable(path, status)


def _check_way(path: str, group: str) -> None:
    """Where every account can write on the way, none may own the next part, or be able to move it."""
    while path != "/":
        above, name = os.path.split(path.rstrip("/"))
        folder, path = os.path.realpath(above), above
        part = os.path.join(folder, name)
        with suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            mode = os.stat(folder).st_mode
            if mode & stat.S_IWOTH and not mode & stat.S_ISVTX:
                raise _renamable(folder)
            status = os.lstat(part)
            if mode & stat.S_IWOTH and not _is_trusted(status, group):
                raise _foreign(part, status, _TAINTED)
            if stat.S_ISLNK(status.st_mode) and os.path.exists(part):
                _check_way(os.path.join(folder, os.readlink(part)), group)


def _is_trusted(status: os.stat_result, group: str) -> bool:
    # In a user namespace, root's files show another id.
    if status.st_uid in (os.geteuid(), 0, os.stat("/").st_uid):
        return True
    return bool(group) and _is_member(status.st_uid, id_of_group(group))


@lru_cache(None)
def _is_member(uid: int, gid: int) -> bool:
    with suppress(KeyError):
        account = pwd.getpwuid(uid)
        return gid in os.getgrouplist(account.pw_name, account.pw_gid)
    return False


def _strangers_write(status: os.stat_result, group: str) -> bool:
    if status.st_mode & stat.S_IWOTH:
        return True
    if not status.st_mode & stat.S_IWGRP or (group and status.st_gid == id_of_group(group)):
        return False
    # Many systems give each account a group of its own, and a umask of 002.
    with suppress(KeyError):
        its_group = grp.getgrgid(status.st_gid)
        return {its_group.gr_name, *its_group.gr_mem} != {name_of_account(os.geteuid())}
    return True


def _foreign(path: str, status: os.stat_result, cure: str) -> Refusal:
    return Refusal(f"{path} belongs to another account, {name_of_account(status.st_uid)}. {cure}")


def _writable(path: str, status: os.stat_result) -> Refusal:
    mode = stat.S_IMODE(status.st_mode)
    return Refusal(
        f"other accounts can write to {path} (mode {mode:o}), and may have changed it. Remove it, or "
        f"{_ELSEWHERE}. If you trust what is there, take that right away with chmod."
    )


def _renamable(folder: str) -> Refusal:
    return Refusal(
        f"other accounts can rename what is in {folder}, and put their own in its place. "
        f"Have its owner run `chmod +t` on it, or {_ELSEWHERE}."
    )
