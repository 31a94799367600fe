"""Runs a command under a kernel that refuses it a system call: refusing.py CALL COMMAND..."""

import ctypes
import errno
import os
import struct
import sys

NEW_USER = 0x10000000
# Its numbers on x86-64 and on Arm, and the argument and flag that it is refused with.
CALLS = {
    "unshare": (272, 97, 0, NEW_USER),
    "setns": (308, 268, 1, NEW_USER),
    "inotify_init1": (294, 26, 0, os.O_CLOEXEC),
}
LOAD, IF_EQUAL, IF_SET, RETURN = 0x20, 0x15, 0x45, 0x06
ALLOW, FAIL = 0x7FFF0000, 0x50000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2

x86_64, aarch64, argument, flag = CALLS[sys.argv[1]]
rules = [
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 3, x86_64 if os.uname().machine == "x86_64" else aarch64),
    (LOAD, 0, 0, 16 + 8 * argument),
    (IF_SET, 0, 1, flag),
    (RETURN, 0, 0, FAIL | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
assert libc.prctl(NO_NEW_PRIVILEGES, 1, zero, zero, zero) == 0
assert libc.prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
