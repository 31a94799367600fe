"""The side of an `exec` command: it hands its job to the folder's holder, which it starts if need be."""

import fcntl
import os
import signal
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Client, Connection, Pipe

from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.journal import Journal
from job_controller.core.states import Event
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.one_off.holder import KEY_BYTES, End, Output, Request, hold
from job_controller.runs.workspaces import Workspace

_MOST_STARTS = 3


class OneOff:
    """It forks, so the process must have no other thread and no open database."""

    def __init__(self, config: Config, workspace: Workspace, request: Request) -> None:
        self.job: Job | None = None
        """Once it is accepted."""
        self._config, self._workspace, self._request = config, workspace, request
        self._home = Home.of_run(config.state_dir, workspace.path)
        self._is_cancelled, self._starts = False, 0

    def cancel(self) -> None:
        """Safe in a signal handler. The request is in the journal, so it counts if this process then dies."""
        self._is_cancelled = True
        if self.job:
            with closing(Journal(self._home.folder)) as journal:
                journal.leave_requests([self.job.id], Event.CANCEL)

    def output(self, tell: Callable[[str], None]) -> Iterator[bytes]:
        """Afterwards `job` has ended, or is under way if the request was to detach."""
        while True:
            with self._connect() as holder, suppress(EOFError, ConnectionError):
                holder.send(self._request)
                while not isinstance(answer := holder.recv(), End):
                    if isinstance(answer, Output):
                        self._request = self._request._replace(offset=answer.next_offset)
                        yield answer.data
                    elif isinstance(answer, Job):
                        self.job = answer
                        tell(f"The job is {answer.id[:8]}, on {answer.spec.backend}.")
                        if self._is_cancelled:
                            self.cancel()
                    else:
                        tell(answer)
                holder.poll(None)
                if isinstance(answer.outcome, str):
                    raise ControllerError(answer.outcome)
                self.job = answer.outcome
                return

    def _connect(self) -> Connection:
        path = self._home.folder / "exec.lock"
        while True:
            if host := self._home.holder_elsewhere():
                raise ControllerError(f"A controller on {host} holds {self._workspace.path}. Run this there.")
            with os_errors_as(f"Cannot lock {path}", "Set state_dir to a folder of your own."):
                path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                with open(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+b", buffering=0) as lock:
                    key, address = lock.read(KEY_BYTES), os.fsdecode(lock.read())
                    with suppress(BlockingIOError):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        with suppress(OSError):  # a holder that was killed has left these
                            os.unlink(address)
                            os.rmdir(os.path.dirname(address))
                        lock.truncate(lock.seek(0))
                        return self._start_holder(lock.fileno())
            # The holder may be starting or ending.
            with suppress(OSError, EOFError, AuthenticationError):
                if address:
                    return Client(address, "AF_UNIX", authkey=key)
            if self._is_cancelled and not self.job:
                raise KeyboardInterrupt
            time.sleep(0.1)

    def _start_holder(self, lock: int) -> Connection:
        self._starts += 1
        if self._starts > _MOST_STARTS:
            raise ControllerError(
                f"The folder's controller was ended {_MOST_STARTS} times. Its jobs go on, and "
                f"`exec --resume` takes them up. See {self._home.folder}/controller.log."
            )
        ours, theirs = Pipe()
        with os_errors_as("Cannot start a process", "End some of yours."):
            if os.fork():
                theirs.close()
                return ours
        try:
            os.setsid()
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            # Whoever reads the command's pipes must see their end.
            os.dup2(nowhere := os.open(os.devnull, os.O_RDWR), 0)
            os.dup2(nowhere, 1)
            log = self._home.folder / "controller.log"
            os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), 2)
            for descriptor in set(map(int, os.listdir("/dev/fd"))) - {0, 1, 2, lock, theirs.fileno()}:
                with suppress(OSError):
                    os.close(descriptor)
            hold(self._config, self._workspace, lock, theirs)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
