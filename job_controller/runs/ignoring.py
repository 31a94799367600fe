"""The files that are no inputs although an input folder holds them."""

import re

_LITTER = re.compile(
    r"(?:^|/)(?:__pycache__|\.ipynb_checkpoints|\.DS_Store|\.nfs[0-9a-f]{16,}"
    r"|\.[^/]+\.(?:sw[a-px]|kate-swp)|[^/]+~|\.#[^/]+|#[^/]+#)(?:/|$)"
)


def is_litter(path: str) -> bool:
    """What editors, Python and file systems leave beside people's files."""
    may_be = "~" in path or "#" in path or "__" in path or "/." in path or path.startswith(".")
    return may_be and bool(_LITTER.search(path))
