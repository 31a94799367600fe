"""Whether a command appends to a file. The bytes of a new file cannot tell `>>` from `>`."""

import os
import re

from job_controller.workspace.workdir import with_scripts

_TARGETS = re.compile(
    r""">>\s*((?:"[^"]*"|'[^']*'|[^\s;&|<>])+)|\btee\s+(?:-\w*a\w*|--append)\s+([^;&|<>\n]+)"""
)


def may_append(command: str, path: bytes) -> bool:
    """A target that holds a variable may be any file."""
    name = os.path.basename(os.fsdecode(path))
    targets = (redirected or teed for redirected, teed in _TARGETS.findall(with_scripts(command)))
    return any(name in target or "$" in target.rpartition("/")[2] for target in targets)
