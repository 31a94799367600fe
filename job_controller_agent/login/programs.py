"""Runs the login node's programs."""

import subprocess
from typing import NamedTuple, Optional, Sequence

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
