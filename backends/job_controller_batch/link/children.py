"""The link's child processes: ssh, rsync, or a shell on this machine."""

import os
import select
import signal
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import IO, Any

from job_controller_batch import shell_files
from job_controller_batch.link.transport import LinkDown


@cache
def _lifeline() -> int:
    """The reading end of a pipe that nobody writes to, and that only this process holds open."""
    return os.pipe()[0]


class Process:
    """It has no terminal, so ssh can ask no question and Ctrl-C does not reach it. Piped, it is a Stream."""

    def __init__(self, command: Sequence[str], *, piped: bool, **options: Any) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE if piped else subprocess.DEVNULL,
            stdout=subprocess.PIPE if piped else self._output,
            stderr=self._errors,
            bufsize=0,
            start_new_session=True,
            **options,
        )
        if self.process.stdin:
            os.set_blocking(self.process.stdin.fileno(), False)
        self._ended = threading.Event()
        threading.Thread(target=self._reap, name="reap", daemon=True).start()

    @property
    def is_running(self) -> bool:
        return not self._ended.is_set()

    def send(self, data: bytes, timeout: float) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(_ready(self.process.stdin, select.POLLOUT, timeout), rest) :]

    def receive(self, timeout: float) -> bytes:
        return os.read(_ready(self.process.stdout, select.POLLIN, timeout), 1 << 20)

    def errors(self) -> str:
        """The end of its standard error."""
        return _tail_of(self._errors)

    def output(self) -> str:
        """The end of its standard output, unless that is piped."""
        return _tail_of(self._output)

    def wait(self, timeout: float) -> int:
        """Popen's own wait with a time-out polls, and so notices the end late."""
        if not self._ended.wait(timeout):
            raise subprocess.TimeoutExpired(self.process.args, timeout)
        return self.process.returncode

    def close(self) -> None:
        for file in (self.process.stdin, self.process.stdout, self._errors, self._output):
            if file:
                file.close()

    def _reap(self) -> None:
        self.process.wait()
        self._ended.set()


class Child(Process):
    """It ends when the controller does, even by kill -9."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], *, piped: bool = False
    ) -> None:
        tether = ["bash", "--norc", shell_files.path("controller/tether.sh"), str(_lifeline())]
        variables = {**os.environ, "SSH_ASKPASS_REQUIRE": "never", "LC_MESSAGES": "C", **environment}
        super().__init__([*tether, *command], piped=piped, env=variables, pass_fds=[_lifeline()])

    def stop(self) -> None:
        for request, patience in ((signal.SIGTERM, 3), (signal.SIGKILL, 10)):
            if self.is_running:
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(self.process.pid, request)
                    self.wait(patience)

    def close(self) -> None:
        self.stop()
        super().close()


def run_briefly(command: Sequence[str], timeout: float, **variables: str) -> subprocess.CompletedProcess[str]:
    env, nothing = os.environ | variables, subprocess.DEVNULL
    return subprocess.run(
        command, stdin=nothing, capture_output=True, errors="replace", timeout=timeout, env=env
    )


def _ready(pipe: IO[bytes] | None, event: int, timeout: float) -> int:
    if pipe and not pipe.closed:
        poll, descriptor = select.poll(), pipe.fileno()
        poll.register(descriptor, event)
        if not poll.poll(timeout * 1000):
            raise TimeoutError
        if not pipe.closed:
            return descriptor
    raise LinkDown("The session was closed.")


def _tail_of(file: IO[bytes]) -> str:
    with suppress(ValueError, OSError):  # another thread has closed it
        size = os.fstat(file.fileno()).st_size
        return os.pread(file.fileno(), 8192, max(0, size - 8192)).decode(errors="replace").strip()
    return ""
