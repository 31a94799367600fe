"""The shell files that ship with this package."""

from functools import cache
from pathlib import Path

FOLDER = Path(__file__).with_name("scripts")


def path(name: str) -> str:
    return str(FOLDER / name)


@cache
def joined(*names: str | Path) -> bytes:
    """The files as one script, without the comments and indents that only cost bytes on the link.

    A name is relative to scripts/, or absolute.
    """
    lines = (line.strip() for name in names for line in (FOLDER / name).read_bytes().splitlines())
    return b"".join(line + b"\n" for line in lines if line and not line.startswith(b"#"))
