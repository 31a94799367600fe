"""Runs a command under a kernel that refuses it user namespaces: refusing.py unshare|setns COMMAND..."""

import ctypes
import errno
import os
import struct
import sys

CALLS = {"x86_64": {"unshare": 272, "setns": 308}, "aarch64": {"unshare": 97, "setns": 268}}
LOAD, IF_EQUAL, IF_SET, RETURN = 0x20, 0x15, 0x45, 0x06
NEW_USER, ALLOW, FAIL = 0x10000000, 0x7FFF0000, 0x50000
NO_NEW_PRIVILEGES, SET_SECCOMP, FILTER = 38, 22, 2

call = sys.argv[1]
rules = [
    (LOAD, 0, 0, 0),
    (IF_EQUAL, 0, 3, CALLS[os.uname().machine][call]),
    (LOAD, 0, 0, 16 if call == "unshare" else 24),
    (IF_SET, 0, 1, NEW_USER),
    (RETURN, 0, 0, FAIL | errno.EPERM),
    (RETURN, 0, 0, ALLOW),
]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
libc, zero = ctypes.CDLL(None), ctypes.c_ulong(0)
assert libc.prctl(NO_NEW_PRIVILEGES, 1, zero, zero, zero) == 0
assert libc.prctl(SET_SECCOMP, FILTER, struct.pack("HP", len(rules), ctypes.addressof(code))) == 0
os.execv(sys.argv[2], sys.argv[2:])
