"""Rules for the paths that a workflow names."""

import os
import re
from pathlib import Path

from job_controller.config.yaml_reader import Node
from job_controller.workspace.paths import BOOKKEEPING

OWN_FOLDER = os.fsdecode(BOOKKEEPING)
OUTSIDE_INPUTS = "outside-inputs"
"""The workspace's folder for inputs that are not in the analysis's folder. It stands for `/`."""
OUTPUT_OBJECT = f"{OWN_FOLDER}/cwl-output.json"
CWL_JOB_FILE = "cwl:job"
"""By this parameter `job-controller cwl` gives its job file, or none. REANA's rules then do not apply."""
SAFE_IN_SHELL = re.compile(r"[\w@%+=:,./-]+")


def relative_path(node: Node, what: str) -> str:
    text = node.as_text(what)
    path = os.path.normpath(text)
    if not text or "\0" in text or os.path.isabs(path) or path.split("/")[0] in ("..", OWN_FOLDER):
        raise node.error(f"{what} must be a relative path that stays within its folder, not {text!r}.")
    return path


def input_path(source: Path, folder: Path) -> str:
    """Where in the workspace an input goes. Both are absolute, and `folder` is the analysis's."""
    if source.is_relative_to(folder):
        return str(source.relative_to(folder))
    return f"{OUTSIDE_INPUTS}{source}"
