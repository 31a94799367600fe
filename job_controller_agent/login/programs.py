"""Runs the login node's programs."""

import os
import subprocess
from typing import NamedTuple, Optional, Sequence

from job_controller_agent.files.disks import Path
from job_controller_agent.login.calls import as_text, operation


class Outcome(NamedTuple):
    status: int
    """124 or 137 if it ran out of time."""
    output: str
    errors: str


@operation("run a command")
def run_command(
    command: Sequence[str], seconds: float, stdin: bytes = b"", folder: Optional[str] = None
) -> Outcome:
    limited = ["timeout", "-k", "5", str(seconds), *command]
    done = subprocess.run(limited, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=folder)
    output, errors = (as_text(data.replace(b"\0", b"")) for data in (done.stdout, done.stderr))
    status = done.returncode if done.returncode >= 0 else 128 - done.returncode
    return Outcome(status, output, errors.rstrip("\n"))


def output_of(*command: Path, stdin: bytes = b"", folder: Optional[str] = None) -> bytes:
    """Raises OSError with the program's words if it fails."""
    done = subprocess.run(command, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.PIPE, cwd=folder)
    if done.returncode:
        raise OSError(as_text(done.stderr[-2000:]).strip() or f"{os.fsdecode(command[0])} failed")
    return done.stdout
