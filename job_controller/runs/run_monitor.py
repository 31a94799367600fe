"""The `run` command's own side of its invocation: it keeps the log, heeds a stop and leaves an exit code."""

import os
import signal
import threading
import traceback
from contextlib import suppress
from pathlib import Path
from types import TracebackType
from typing import Self

from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.runs.interrupts import Interrupts
from job_controller.runs.progress import Progress, harmless
from job_controller.watching.invocations import Invocation, begin_invocation

_STOP_INTERVAL = 0.25


class RunMonitor:
    """Enter it before the workspace is claimed, so that whoever sees its end finds the workspace free."""

    invocation: Invocation

    def __init__(self, progress: Progress) -> None:
        self._early: list[str] = []
        self._lock: int | None = None
        self._over = threading.Event()
        progress.copy_to(self.write)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        if isinstance(error, SystemExit):
            self.end(error.code if isinstance(error.code, int) else 1)
            return
        if isinstance(error, ControllerError):
            self.write(f"Error: {error}")
        elif error:
            self.write("".join(traceback.format_exception(error)))
        self.end(1 if error else 0)

    def begin(self, home: Home, workspace: Path, reana_yaml: Path, interrupts: Interrupts) -> None:
        self.invocation, self._lock = begin_invocation(home, workspace, reana_yaml)
        for text in self._early:
            self.write(text)
        threading.Thread(target=self._heed_stop, args=(interrupts,), name="stop", daemon=True).start()

    def write(self, text: str) -> None:
        """A full disk is no reason to abandon running jobs. Closing the file shows the line to NFS."""
        if self._lock is None:
            self._early.append(text)
            return
        with suppress(OSError), self.invocation.log.open("ab") as log:
            log.write(f"{harmless(text)}\n".encode())

    def end(self, exit_code: int) -> None:
        self._over.set()
        lock, self._lock = self._lock, None
        if lock is not None:
            with suppress(OSError):
                os.write(lock, f"{exit_code}\n".encode())
            with suppress(OSError):
                os.close(lock)

    def _heed_stop(self, interrupts: Interrupts) -> None:
        """A request to stop does what Ctrl-C does. After one Ctrl-C, a second would abandon the jobs."""
        while not self._over.wait(_STOP_INTERVAL) and not interrupts.exit_code:
            with suppress(OSError):
                if self.invocation.stop_file.read_bytes():
                    self.write("`job-controller cancel` stops this run.")
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                    return
