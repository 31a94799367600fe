"""The file in the workspace that lets a job's pod start, once.

A pod that finds it has mounted the very folder that the controller sees. The pod then marks it as used.
"""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from job_controller.backend import ControllerError, Job, TransientError
from job_controller.staging import BOOKKEEPING

# The kernel takes no argument over 128 KiB, and etcd holds each one twice: in the Job and in its pod.
LONGEST_INLINE_COMMAND = 32 * 1024


class StartTicket:
    def __init__(self, job: Job) -> None:
        self._spec = job.spec
        self._folder = os.path.join(job.spec.workspace, os.fsdecode(BOOKKEEPING))
        self._name = f"{job.id}.ticket"
        self._command_name = f"{job.id}.command"
        self._is_long = len(job.spec.script.encode()) > LONGEST_INLINE_COMMAND
        self.path = f"{self._folder}/{self._name}"
        file = shlex.quote(f"{self._folder}/{self._command_name}")
        self.command = f'eval "$(<{file})"' if self._is_long else job.spec.script
        """The step's command, or for a long one a short one that runs it."""

    def is_used(self) -> bool:
        try:
            return os.lstat(self.path).st_size > 0
        except OSError:
            return False

    def issue(self, pod_uid: int) -> None:
        """Safe to repeat while a pod reads it."""
        own = pod_uid == os.geteuid()
        try:
            with suppress(FileExistsError):
                os.mkdir(self._folder)
            with self._opened_folder() as folder:
                if not own:
                    with suppress(PermissionError):  # if it stays closed, the pod says so
                        os.fchmod(folder, os.fstat(folder).st_mode | 0o011)
                if self._is_long:
                    _write(folder, self._command_name, self._spec.script.encode(), 0o600 if own else 0o644)
                _write(folder, self._name, b"", 0o600 if own else 0o666)
        except OSError as error:
            # Another job's clean-up removes the folder whenever it is empty.
            passing = isinstance(error, FileNotFoundError) and os.path.isdir(self._spec.workspace)
            raise (TransientError if passing else ControllerError)(
                f"Cannot write in {self._folder}: {error.strerror}. "
                "The workspace must be a folder with room that the controller can write."
            ) from error

    def withdraw(self) -> None:
        """Never fails: what cannot be removed is a few bytes in a hidden folder."""
        with suppress(OSError), self._opened_folder() as folder:
            for name in (self._name, self._command_name):
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=folder)
            os.rmdir(self._folder)

    @contextmanager
    def _opened_folder(self) -> Iterator[int]:
        """Steps can put links in the workspace, so none is followed."""
        folder = os.open(self._folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            yield folder
        finally:
            os.close(folder)


def _write(folder: int, name: str, content: bytes, mode: int) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
    with open(os.open(name, flags, mode, dir_fd=folder), "wb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(content)
