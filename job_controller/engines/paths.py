"""Rules for the paths that a workflow names."""

import os
import re

from job_controller.config.yaml_reader import Node
from job_controller.workspace.paths import BOOKKEEPING

OWN_FOLDER = os.fsdecode(BOOKKEEPING)
SAFE_IN_SHELL = re.compile(r"[\w@%+=:,./-]+")


def relative_path(node: Node, what: str) -> str:
    text = node.as_text(what)
    path = os.path.normpath(text)
    if not text or "\0" in text or os.path.isabs(path) or path.split("/")[0] in ("..", OWN_FOLDER):
        raise node.error(f"{what} must be a relative path that stays within its folder, not {text!r}.")
    return path
