"""Runs a program that may take long, such as a pull or a build."""

import os
import signal
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any


def run_to_end(command: Sequence[str], meanwhile: Callable[[], None], **options: Any) -> int:
    """Gives its exit code. `meanwhile` is called ten times a second, and may raise to give the program up."""
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True, **options) as process:
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return process.wait(0.1)
                meanwhile()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
