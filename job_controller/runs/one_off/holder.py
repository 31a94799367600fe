"""The process that holds a folder's controller for all of its `exec` commands.

With one index and one mirror, their jobs clash as any steps do, and a file is uploaded once. The first
command starts the process. It ends when no command is connected and none of their jobs is left.
"""

import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from multiprocessing import AuthenticationError
from multiprocessing.connection import Connection, Listener
from pathlib import Path
from typing import NamedTuple

from job_controller.backend import BackendSettings
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.lookup import Found
from job_controller.core.states import State
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.checkpoints import set_aside_outdated
from job_controller.runs.progress import UploadNotice
from job_controller.runs.run_monitor import logging_to
from job_controller.runs.workspaces import Workspace
from job_controller.watching.output import Pieces, Watch

STAGE = "exec"
KEY_BYTES = 32
_INTERVAL = 0.05
_SECONDS_FOR_A_SLOT = 2

logger = logging.getLogger(__name__)


class Request(NamedTuple):
    """A command's only message. Its answers are Jobs, Outputs, notices as text, and last an End."""

    spec: JobSpec
    """It is submitted unless a job has its `workflow_uuid`, so that a request can be repeated."""
    settings: BackendSettings | None
    secrets: Mapping[str, str]
    detach: bool
    offset: int = 0


class Output(NamedTuple):
    data: bytes
    next_offset: int


class End(NamedTuple):
    outcome: Job | str
    """Text is an error."""


def hold(config: Config, workspace: Workspace, lock: int, first: Connection) -> None:
    """It writes in the locked file how other commands reach it: a key, and its socket's path."""
    home = Home.of_run(config.state_dir, workspace.path)
    with ExitStack() as held:
        try:
            held.callback(workspace.release)
            workspace.claim()
            held.enter_context(logging_to(home))
            controller = held.enter_context(closing(Controller(config, home)))
            with os_errors_as("Cannot make a socket", "Set TMPDIR to a folder with a short path."):
                path = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="job-controller-")), "exec")
                key = os.urandom(KEY_BYTES)
                listener = held.enter_context(Listener(str(path), "AF_UNIX", backlog=128, authkey=key))
                os.write(lock, key + os.fsencode(path))
        except ControllerError as error:
            first.recv()
            first.send(End(str(error).replace("another --workspace", "another folder")))
            return
        _Holder(controller).serve(listener, first)


class _Holder:
    def __init__(self, controller: Controller) -> None:
        self._controller = controller
        self._notices: dict[Connection, list[str]] = {}
        """For each command that is connected, what it has yet to be told."""
        self._lock, self._over = threading.Lock(), threading.Event()
        self._submitting = threading.Lock()
        controller.workspaces.on_upload = UploadNotice(self._tell_all)

    def serve(self, listener: Listener, first: Connection) -> None:
        signals: list[int] = []
        signal.signal(signal.SIGTERM, lambda number, frame: signals.append(number))
        self._controller.start()
        self._take(first)
        threading.Thread(target=self._accept, args=(listener,), daemon=True).start()
        while not (self._is_over() or signals):
            self._over.wait(10 * _INTERVAL)

    def _is_over(self) -> bool:
        with self._lock:
            if not (self._notices or any(job.spec.stage == STAGE for job in self._controller.live_jobs())):
                self._over.set()
            return self._over.is_set()

    def _accept(self, listener: Listener) -> None:
        while not self._over.is_set():
            try:
                self._take(listener.accept())
            except (OSError, EOFError, AuthenticationError):
                time.sleep(_INTERVAL)

    def _take(self, command: Connection) -> None:
        with self._lock:
            if self._over.is_set():
                command.close()  # it starts the next holder
            else:
                self._notices[command] = []
                threading.Thread(target=self._answer, args=(command,), daemon=True).start()

    def _answer(self, command: Connection) -> None:
        with suppress(EOFError, OSError):  # a job outlives its command
            try:
                command.send(End(self._see_through(command, command.recv())))
            except ControllerError as error:
                command.send(End(str(error)))
            except Exception as error:
                logger.info("A command was left", exc_info=True)
                command.send(End(f"The folder's controller failed: {error!r}. Try `exec --resume`."))
        with self._lock:
            del self._notices[command]
        if self._is_over():
            # The connection ends with this process, so that what the user types next finds the folder free.
            threading.Event().wait()
        command.close()

    def _see_through(self, command: Connection, request: Request) -> Job:
        controller, notices = self._controller, self._notices[command]
        job = self._job_for(request, notices.append)
        command.send(job)

        def pause(seconds: float) -> None:
            state, due = controller.job(job.id).state, time.monotonic() + seconds
            while True:
                while notices:
                    command.send(notices.pop(0))
                if command.poll(_INTERVAL):
                    raise EOFError
                now = controller.job(job.id).state
                if time.monotonic() >= due or now is not state or now.is_final:
                    return

        if request.detach:
            due = time.monotonic() + _SECONDS_FOR_A_SLOT
            while job.state is State.SUBMITTING or (job.state is State.ACCEPTED and time.monotonic() < due):
                notices += filter(None, [job.reason])
                pause(1)
                job = controller.job(job.id)
            pause(0)
            return job

        def output() -> Pieces:
            return watch.or_tell("The output cannot be read just now.", watch.output())

        found, backend = Found(controller.home, job), controller.backend(job.spec.backend)
        with closing(Watch(controller.config, found, notices.append, backend)) as watch:
            watch.offset = request.offset
            for _, data in watch.read(output, follow=True, pause=pause):
                command.send(Output(data, watch.offset))
            for notice in notices:
                command.send(notice)
            return watch.job

    def _job_for(self, request: Request, say: Callable[[str], None]) -> Job:
        controller, spec = self._controller, request.spec
        with self._submitting:
            for job in controller.jobs():
                if job.spec.workflow_uuid == spec.workflow_uuid:
                    return job
            if controller.config.backends.get(spec.backend) != request.settings:
                raise ControllerError(
                    f"The commands under way in {spec.workspace} have other settings for the backend "
                    f"{spec.backend!r}. Wait for them. Or stop their controller with `kill {os.getpid()}`: "
                    "their jobs go on, and the next `exec` takes them up."
                )
            set_aside_outdated(controller, spec, say)
            return controller.submit_all([spec], environment=request.secrets)[0]

    def _tell_all(self, text: str) -> None:
        for notices in list(self._notices.values()):
            notices.append(text)
