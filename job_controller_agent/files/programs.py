"""Runs a program to its end."""

import os
from typing import Any

from job_controller_agent.files.disks import Path


def output_of(*command: Path, stdin: bytes = b"", **options: Any) -> bytes:
    """Raises OSError with the program's words if it fails. The options are those of Popen."""
    import subprocess  # few steps need it

    options.setdefault("stdout", subprocess.PIPE)
    done = subprocess.run(command, input=stdin, stderr=subprocess.PIPE, **options)
    if done.returncode:
        raise OSError(os.fsdecode(done.stderr[-2000:]).strip() or f"{os.fsdecode(command[0])} failed")
    return done.stdout or b""
