"""Hashes a file."""

import hashlib
import os
import sys


def checksum(descriptor: int, size: int = sys.maxsize) -> str:
    """The SHA-256 of the file, or of its first `size` bytes. Closes the descriptor."""
    digest = hashlib.sha256()
    try:
        while size:
            block = os.read(descriptor, min(size, 1 << 18))
            if not block:
                break
            digest.update(block)
            size -= len(block)
    finally:
        os.close(descriptor)
    return digest.hexdigest()
