"""The system calls that Python's os module lacks."""

import ctypes
import os
from contextlib import suppress
from typing import Union

NEW_MOUNTS, NEW_USER, NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
READ_ONLY, NO_SUID, NO_DEVICES, REMOUNT, BIND, RECURSIVE, SLAVE = 1, 2, 4, 32, 4096, 16384, 1 << 19
DROP_CAPABILITY, BECOME_SUBREAPER, NO_NEW_PRIVILEGES = 24, 36, 38
_INTERNET, _DATAGRAMS, _SET_INTERFACE_FLAGS, _UP = 2, 2, 0x8914, 1

_libc = ctypes.CDLL(None, use_errno=True)


def call(name: str, *arguments: Union[int, bytes, "ctypes.Array[ctypes.c_long]"], about: str = "") -> int:
    words = [ctypes.c_ulong(each) if isinstance(each, int) else each for each in arguments]
    result: int = getattr(_libc, name)(*words)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{name} failed: {os.strerror(number)}", *filter(None, [about]))
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def mount(source: str, target: str, flags: int, kind: str = "", options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    call("mount", *paths, flags, os.fsencode(options), about=target)


def bind(source: str, target: str, is_writable: bool = True) -> None:
    mount(source, target, BIND | RECURSIVE)
    if not is_writable:
        # A user namespace may not clear nosuid, nodev or noexec.
        mount("", target, REMOUNT | BIND | READ_ONLY | os.statvfs(target).f_flag & 0b1110)


def enter_new_user_namespace() -> None:
    """The process keeps its user and group, and may mount until it runs another program."""
    user, group = os.geteuid(), os.getegid()
    call("unshare", NEW_USER)
    files = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
    for name, text in files.items():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


def enter_new_mount_namespace() -> None:
    call("unshare", NEW_MOUNTS)
    # As a slave, it gets what the automounter mounts later.
    mount("", "/", SLAVE | RECURSIVE)


def enter_new_network_namespace() -> None:
    """It has only loopback."""
    call("unshare", NEW_NETWORK)
    socket = call("socket", _INTERNET, _DATAGRAMS, 0)
    request = b"lo".ljust(16, b"\0") + bytes(ctypes.c_short(_UP)).ljust(24, b"\0")
    call("ioctl", socket, _SET_INTERFACE_FLAGS, request)
    os.close(socket)


def give_up_privileges() -> None:
    """For the next program that this process runs."""
    prctl(NO_NEW_PRIVILEGES, 1)
    with suppress(OSError):  # past the last one that this kernel has
        for capability in range(64):
            prctl(DROP_CAPABILITY, capability)


def file_system_type(path: str) -> int:
    status = (ctypes.c_long * 32)()
    call("statfs", os.fsencode(path), status, about=path)
    return int(status[0]) & 0xFFFFFFFF
