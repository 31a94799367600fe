"""A run's own process: it keeps the logs, heeds a stop, may detach, and leaves an exit code."""

import logging
import os
import re
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from types import TracebackType
from typing import NoReturn, Self

from job_controller.core.homes import Home
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.progress import Progress, harmless
from job_controller.watching.invocations import Invocation, begin_invocation

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_SHOW_CURSOR = b"\x1b[?25h"
_LEAVING = b"\nLeaving at once. Jobs may still be running: `run --resume` takes them up again.\n"
_STOP_INTERVAL = 0.25
_ASK_LOGIND = ("loginctl", "show-session", "--property=KillUserProcesses")
_LOGIN_SESSION = re.compile(r"/session-\w+\.scope$", re.MULTILINE)
_CGROUPS = Path("/proc/self/cgroup")

KILLED_AT_LOGOUT = (
    "This machine ends a login's processes at logout (systemd's KillUserProcesses), and may end this run. "
    "Its jobs on a cluster would go on. To prevent that, run `loginctl enable-linger` once, and put "
    "`systemd-run --user --scope` before the command."
)


class Interrupts:
    """Ctrl-C and SIGTERM: the first asks for an orderly end, the second leaves at once.

    Outside `deferred`, the first raises KeyboardInterrupt.
    """

    def __init__(self) -> None:
        self.exit_code = 0
        """As a shell gives it for the signal, once there was one."""
        self._wake: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        self._before = [signal.signal(number, self._handle) for number in _SIGNALS]
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in zip(_SIGNALS, self._before, strict=True):
            signal.signal(number, handler)

    @contextmanager
    def deferred(self, wake: Callable[[], None]) -> Iterator[None]:
        """`wake` is called from a signal handler, so it must take no lock."""
        self._wake = wake
        try:
            yield
        finally:
            self._wake = None

    def _handle(self, number: int, frame: object) -> None:
        if self.exit_code:
            with suppress(OSError):
                os.write(2, (_SHOW_CURSOR if os.isatty(2) else b"") + _LEAVING)
            os._exit(128 + number)
        self.exit_code = 128 + number
        if self._wake is None:
            raise KeyboardInterrupt
        self._wake()


class RunMonitor(AbstractContextManager["RunMonitor"]):
    """Enter it before the workspace is claimed, so that whoever sees its end finds the workspace free."""

    invocation: Invocation

    def __init__(self, progress: Progress, interrupts: Interrupts) -> None:
        self._interrupts = interrupts
        self._early: list[str] = []
        self._lock: int | None = None
        self._over = threading.Event()
        progress.copy = self.write

    def __exit__(self, kind: object, error: BaseException | None, trace: TracebackType | None) -> None:
        code = 1 if error else 0
        if isinstance(error, SystemExit):
            code = error.code if isinstance(error.code, int) else 1
        elif isinstance(error, KeyboardInterrupt):
            self.write("Interrupted.")
            code = self._interrupts.exit_code
        elif isinstance(error, ControllerError):
            self.write(f"Error: {error}")
        elif error:
            self.write("".join(traceback.format_exception(error)))
        self.end(code)

    def begin(self, home: Home, workspace: Path, reana_yaml: Path) -> None:
        self.invocation, self._lock = begin_invocation(home, workspace, reana_yaml)
        for text in self._early:
            self.write(text)
        threading.Thread(target=self._heed_stop, name="stop", daemon=True).start()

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

    def _heed_stop(self) -> None:
        """A request to stop does what Ctrl-C does. After one Ctrl-C, a second would abandon the jobs."""
        while not self._over.wait(_STOP_INTERVAL) and not self._interrupts.exit_code:
            with suppress(OSError):
                if self.invocation.stop_file.read_bytes():
                    self.write("`job-controller cancel` stops this run.")
                    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
                    return


class Background:
    """`run --detach`: a child does all the work, and keeps the terminal only until jobs are under way."""

    def __init__(self) -> None:
        """Returns only in the child. Call it before any thread, lock or connection exists."""
        sys.stdout.flush()
        sys.stderr.flush()
        with os_errors_as("Cannot start a process", "End some of yours."):
            waiting, self._ready = os.pipe()
            child = os.fork()
        if child:
            os.close(self._ready)
            _stand_in_for(child, waiting)
        os.close(waiting)
        # At once, so that nothing which the run starts, such as an ssh proxy, hangs up with the terminal.
        os.setsid()

    def detach(self, monitor: RunMonitor) -> None:
        """Lets the caller's command return."""

        def leave(number: int, frame: object) -> None:
            monitor.write(
                "The run got SIGTERM, as at a shutdown or a logout, and left its jobs as they are. "
                "`run --resume` takes them up again."
            )
            monitor.end(128 + number)
            os._exit(128 + number)

        signal.signal(signal.SIGTERM, leave)
        # Not SIG_IGN, which steps would inherit.
        signal.signal(signal.SIGHUP, lambda number, frame: None)
        with open(os.devnull, "r+b") as nowhere:
            for descriptor in (0, 1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        with suppress(OSError), monitor.invocation.errors.open("ab") as errors:
            os.dup2(errors.fileno(), 2)
        with suppress(BrokenPipeError):  # the terminal was closed early
            os.write(self._ready, b"\n")
        os.close(self._ready)


def _stand_in_for(child: int, waiting: int) -> NoReturn:
    """Hands Ctrl-C on until the child detaches. If it ends first, its exit code is ours."""

    def hand_on(number: int, frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(child, number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, hand_on)
    if os.read(waiting, 1):
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os._exit(code if code >= 0 else 128 - code)


def is_killed_at_logout() -> bool:
    """False also where that cannot be found out."""
    try:
        if not _LOGIN_SESSION.search(_CGROUPS.read_text()):
            return False
        answer = subprocess.run(_ASK_LOGIND, stdin=subprocess.DEVNULL, capture_output=True, timeout=5)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return b"KillUserProcesses=yes" in answer.stdout.split()


@contextmanager
def logging_to(home: Home) -> Iterator[None]:
    """For the controller's own log, with any traceback. Users get what matters as jobs' reasons."""
    handler = logging.FileHandler(home.folder / "controller.log", delay=True, errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
