"""Patterns for paths in a workspace, as settings and steps give them."""

import hashlib
import os
import re
from fnmatch import fnmatchcase
from typing import Collection, Mapping, Optional, Sequence, Tuple


def matches(path: bytes, patterns: Collection[str]) -> bool:
    """A pattern with a slash matches from the workspace down, any other a name at any depth.

    What lies within a match matches too.
    """
    names = os.fsdecode(path).split("/") if patterns else []
    for pattern in patterns:
        if "/" in pattern.rstrip("/"):
            parts = pattern.strip("/").split("/")
            if len(parts) <= len(names) and all(map(fnmatchcase, names, parts)):
                return True
        elif any(fnmatchcase(name, pattern.rstrip("/")) for name in names):
            return True
    return False


def also_from(workdir: Optional[str], patterns: Sequence[str]) -> Tuple[str, ...]:
    """They then match from a step's own folder down too."""
    folder = re.sub(r"[*?[]", r"[\g<0>]", workdir or "").replace("\n", "?")
    return (*patterns, *(f"{folder}/{pattern}" for pattern in patterns if folder))


def fingerprint(checksums: Mapping[bytes, str], patterns: Sequence[str]) -> str:
    """Of the files that match. Empty if none does."""
    found = sorted(item for item in checksums.items() if matches(item[0], patterns))
    return hashlib.sha256(repr(found).encode()).hexdigest() if found else ""
