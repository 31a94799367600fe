"""Child processes that end when the controller does, even by kill -9."""

import os
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import IO

from job_controller_batch import shell_files


@cache
def _lifeline() -> int:
    """The reading end of a pipe that nobody writes to, and that only this process holds open."""
    return os.pipe()[0]


class Child:
    """It has no terminal, so ssh can ask no question and Ctrl-C does not reach it."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], *, piped: bool = False
    ) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            ["bash", "--norc", shell_files.path("controller/tether.sh"), str(_lifeline()), *command],
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else self._output,
            stderr=self._errors,
            bufsize=0,
            env={**os.environ, "SSH_ASKPASS_REQUIRE": "never", "LC_MESSAGES": "C", **environment},
            pass_fds=[_lifeline()],
            start_new_session=True,
        )
        self._ended = threading.Event()
        threading.Thread(target=self._reap, name="reap", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    def errors(self) -> str:
        """The end of its standard error."""
        return tail_of(self._errors)

    def output(self) -> str:
        """The end of its standard output, unless that is piped."""
        return tail_of(self._output)

    def wait(self, timeout: float) -> int:
        """Popen's own wait with a time-out polls, and so notices the end late."""
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.process.args, timeout)
        return self.process.returncode

    def stop(self) -> None:
        for request, patience in ((signal.SIGTERM, 3), (signal.SIGKILL, 10)):
            if self.is_running:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self.process.pid, request)
                    self.wait(patience)

    def close(self) -> None:
        self.stop()
        for file in (self.process.stdin, self.process.stdout, self._errors, self._output):
            if file:
                file.close()

    def _reap(self) -> None:
        self.process.wait()
        self._ended.set()


def tail_of(file: IO[bytes]) -> str:
    with suppress(ValueError, OSError):  # another thread has closed it
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), 8192, max(0, size - 8192)).decode(errors="replace").strip()
    return ""
