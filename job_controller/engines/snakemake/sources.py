"""What can be told of a Snakefile from its text. Names that its code computes are not found."""

import os
import re
from pathlib import Path
from typing import NamedTuple

_NAMED_FILE = re.compile(
    r"""^[ \t]*(include|snakefile|configfile|script|notebook|conda)[ \t]*:\s*(["'])([^"'{}\n\0]+)\2""", re.M
)
_CONFIG_KEY = re.compile(r"""\bconfig(?:\[\s*["']|\.get\(\s*["'])([\w.-]+)["']|\{config\[([\w.-]+)\]""")
_KEY_IN_CONFIG = re.compile(r"""["']([\w.-]+)["']\s+(?:not\s+)?in\s+config\b""")
_TOP_KEY = re.compile(r"^([\w.-]+):", re.M)


class Sources(NamedTuple):
    texts: dict[str, str]
    """The Snakefile and those that it includes."""
    files: list[str]
    """Those, and the config files, scripts and environments that they name."""
    config_keys: set[str]


def read_sources(folder: Path, snakefile: str) -> Sources:
    """Paths are relative to `folder`, and none leads out of it."""
    sources, waiting = Sources({}, [snakefile], set()), [snakefile]
    while waiting:
        path = waiting.pop()
        text = sources.texts[path] = (folder / path).read_text("utf-8", errors="replace")
        sources.config_keys.update(map("".join, _CONFIG_KEY.findall(text)), _KEY_IN_CONFIG.findall(text))
        for directive, _, name in _NAMED_FILE.findall(text):
            named = os.path.normpath(
                os.path.join("" if directive == "configfile" else os.path.dirname(path), name)
            )
            if named in sources.files or named.startswith(("/", "../")) or not os.path.isfile(folder / named):
                continue
            sources.files.append(named)
            if directive in ("include", "snakefile"):
                waiting.append(named)
            elif directive == "configfile":
                sources.config_keys.update(
                    _TOP_KEY.findall((folder / named).read_text("utf-8-sig", "replace"))
                )
    return sources
