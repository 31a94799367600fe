"""A server process that a lab runs on the machine itself, outside any sandbox."""

import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from lab import machine
from lab.waiting import wait_until


class HostDaemon:
    """Ends with the test process, even if that is killed."""

    def __init__(self, argv: Sequence[str | Path], log: Path) -> None:
        self.log = log
        self._argv = [machine.program("setpriv"), "--pdeathsig=KILL", *argv]
        self._process: subprocess.Popen[bytes] | None = None
        # The kernel signals a child when the thread that started it ends, and a test's threads may.
        self._parent_thread = ThreadPoolExecutor(max_workers=1)

    def start(self) -> None:
        if self._process is not None:
            return
        with self.log.open("ab") as log:
            self._process = self._parent_thread.submit(
                subprocess.Popen,
                self._argv,
                env={"PATH": machine.SYSTEM_PATH},
                cwd=self.log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            ).result()

    def wait_until(self, condition: Callable[[], object], what: str, timeout: float = 120) -> None:
        process = self._process
        assert process, "the daemon has not been started"
        try:
            wait_until(lambda: process.poll() is not None or condition(), what, timeout)
        except TimeoutError as error:
            raise self._unavailable(f"The lab {error}") from None
        if process.poll() is not None:
            raise self._unavailable(f"A process exited while the lab waited for {what}")

    def stop(self) -> None:
        """Kills, since no state is worth keeping and an API server waits a minute for its watches."""
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _unavailable(self, problem: str) -> machine.LabUnavailable:
        tail = self.log.read_text(errors="replace")[-4000:]
        return machine.LabUnavailable(f"{problem}. {self.log.name} ends with:\n{tail}")
