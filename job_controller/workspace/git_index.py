"""Tells a change to git's index from a refresh, which even `git status` and `git describe --dirty` write.

The index holds each file's inode and times, and those differ in every step's view.
"""

import hashlib

LARGEST = 256 * 1024 * 1024
_CACHES = (b"TREE", b"UNTR", b"FSMN", b"EOIE", b"IEOT")
_STAT_SIZE = 40
_MODE = slice(24, 28)
_HAS_MORE_FLAGS = 0x40


def is_git_index(path: bytes) -> bool:
    """Also that of a submodule or a worktree."""
    return path.endswith(b"/index") and b".git" in path.split(b"/")


def staged_content(data: bytes) -> bytes | None:
    """A digest of all but the caches. None for what is not understood."""
    if data[:4] != b"DIRC" or int.from_bytes(data[4:8]) not in (2, 3, 4):
        return None
    for algorithm in (hashlib.sha1, hashlib.sha256):
        size = algorithm().digest_size
        body, trailer = data[:-size], data[-size:]
        if trailer == algorithm(body).digest():
            return _digest(body, size)
    # With index.skipHash the trailer is all zeros, and does not say how long the objects' names are.
    return _digest(data[:-20], 20) if data.endswith(bytes(20)) else None


def _digest(body: bytes, name_size: int) -> bytes | None:
    version, at = body[7], 12
    digest = hashlib.sha256(body[:at])
    try:
        for _ in range(int.from_bytes(body[8:12])):
            flags = at + _STAT_SIZE + name_size
            path = flags + (4 if body[flags] & _HAS_MORE_FLAGS else 2)
            if version == 4:  # a number of varying length, then the end of the path, and no padding
                while body[path] & 0x80:
                    path += 1
                end = body.index(0, path + 1) + 1
            else:
                end = at + ((body.index(0, path) - at + 8) & ~7)
            digest.update(body[at : at + _STAT_SIZE][_MODE] + body[at + _STAT_SIZE : end])
            at = end
    except (IndexError, ValueError):
        return None
    while at < len(body):
        end = at + 8 + int.from_bytes(body[at + 4 : at + 8])
        if body[at : at + 4] not in _CACHES:
            digest.update(body[at:end])
        at = end
    return digest.digest() if at == len(body) else None
