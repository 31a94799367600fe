"""Finds a step's own folder, which REANA's engines do not send."""

import base64
import os
import re
import shlex
from collections.abc import Callable

from job_controller.core.jobs import JobSpec

ENCODED_SCRIPT = re.compile(r"echo ([A-Za-z0-9+/=]+) ?\| ?base64 -d ?\|")
_END_OF_NAME = r"(?![^\s/'\"`;&|<>(),:\]}\\])"
_SEPARATORS = r"\s'\"`;&|<>(),:="


def infer_workdir(spec: JobSpec, is_folder: Callable[[str], bool]) -> str | None:
    """Relative to the workspace, or None where it is not certain.

    Yadage names a job like the last part of its folder. In subworkflows several folders have that name, and
    only the paths in the command tell them apart.
    """
    name = spec.name
    if name in ("", ".", "..") or "/" in name:
        return None
    # The serial and Snakemake engines start so. Their steps write anywhere.
    if spec.command.startswith((f"cd {spec.workspace} && ", f"cd {shlex.quote(spec.workspace)} && ")):
        return None
    text = with_scripts(spec.command)
    pattern = f"{re.escape(spec.workspace)}/+((?:[^{_SEPARATORS}/]+/)*?{re.escape(name)}){_END_OF_NAME}"
    paths = {os.path.normpath(path) for path in re.findall(pattern, text)}
    named = [path for path in paths if is_folder(path)]
    if len(named) == 1:
        return str(named[0])
    return name if not named and is_folder(name) else None


def with_scripts(command: str) -> str:
    """Yadage sends a script step as `echo <base64>|base64 -d|<interpreter>`."""
    parts = [command]
    for encoded in ENCODED_SCRIPT.findall(command):
        try:
            parts.append(base64.b64decode(encoded).decode(errors="replace"))
        except ValueError:
            continue
    return "\n".join(parts)
