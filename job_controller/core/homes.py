"""The layout of `state_dir`: `serve` and each workspace of `run` have a home of their own in it."""

import fcntl
import hashlib
import os
import re
import socket
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from job_controller.core import journal
from job_controller.core.backoff import Backoff
from job_controller.errors import ControllerError, os_errors_as
from job_controller_agent.files.disks import first_line

_AFTER_A_PROBE, _TRIES = Backoff(0.001, 0.05), 200


class HomeInUse(ControllerError):
    pass


@dataclass(frozen=True)
class Home:
    folder: Path

    @classmethod
    def of_serve(cls, state_dir: Path) -> "Home":
        return cls(state_dir / "serve")

    @classmethod
    def of_run(cls, state_dir: Path, workspace: Path) -> "Home":
        return cls(state_dir / "runs" / folder_name(os.path.realpath(workspace)))

    @classmethod
    def all_in(cls, state_dir: Path) -> list["Home"]:
        folders = [state_dir / "serve", *sorted(state_dir.glob("runs/*"))]
        return [cls(folder) for folder in folders if (folder / journal.FILE_NAME).exists()]

    def log_path(self, job_id: str) -> Path:
        return self.folder / "logs" / f"{job_id}.log"

    def remove_logs(self, job_ids: Collection[str]) -> None:
        """Those of earlier tries too, which are named JOB.try-N.log."""
        try:
            for path in (self.folder / "logs").iterdir():
                if path.name.partition(".")[0] in job_ids:
                    path.unlink()
        except OSError as error:
            raise ControllerError(
                f"Cannot remove {error.filename}: {error.strerror}. Check its disk."
            ) from error

    def backend_folder(self, name: str) -> Path:
        return self.folder / "backends" / folder_name(name)

    def index_path(self, real_workspace: str) -> Path:
        return self.folder / "workspaces" / f"{folder_name(real_workspace)}.sqlite"

    def indexes(self) -> list[Path]:
        return list(self.folder.glob("workspaces/*.sqlite"))

    def version_1_indexes(self, workspace: str) -> list[Path]:
        return sorted(self.folder.glob(f"backends/*/{folder_name(workspace)}-{'[0-9a-f]' * 12}.sqlite"))

    def is_claimed(self) -> bool:
        """False if no controller is moving this home's jobs on."""
        return is_locked(self.folder / "lock")

    def holder_elsewhere(self) -> str:
        """The name of the other machine whose controller holds it, if there is one.

        Its databases must not be opened from here: SQLite's WAL needs memory that all its users share.
        """
        try:
            _, host, kernel = (self.folder / "lock").read_text(errors="replace").splitlines()
        except (OSError, ValueError):
            return ""
        return host if _kernel() not in ("", kernel) and self.is_claimed() else ""

    def claim(self) -> int:
        """Take the home for this process, until the returned descriptor is closed or the process dies."""
        with os_errors_as(f"Cannot write in {self.folder}", "Set state_dir to a folder of your own."):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self.folder / "logs").mkdir(exist_ok=True)
            lock = os.open(self.folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            _lock_past_probes(lock)
        except OSError as error:
            holder = os.read(lock, 20).decode(errors="replace").partition("\n")[0]
            os.close(lock)
            if not isinstance(error, BlockingIOError):
                raise ControllerError(
                    f"Cannot lock {self.folder}: {error.strerror}. Put state_dir on a local disk."
                ) from error
            if host := self.holder_elsewhere():
                holder += f" on {host}"
            raise HomeInUse(
                f"Another job-controller (process {holder}) is already using {self.folder}. "
                "Wait for it, stop it, or use another state_dir."
            ) from None
        os.ftruncate(lock, 0)
        os.write(lock, f"{os.getpid()}\n{socket.gethostname()}\n{_kernel()}".encode())
        with suppress(OSError):
            os.fsync(lock)  # or NFS would keep it from other machines for a while
        return lock


def is_locked(path: Path) -> bool:
    try:
        with path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _kernel() -> str:
    """Unlike the host's name, it is the same in all containers of a machine. Empty where it is unknown."""
    return first_line("/proc/sys/kernel/random/boot_id")


def _lock_past_probes(lock: int) -> None:
    """`is_claimed` holds a shared lock for an instant. Only an exclusive one is another controller's."""

    def is_only_probed(error: Exception) -> bool:
        if not isinstance(error, BlockingIOError):
            return False
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        fcntl.flock(lock, fcntl.LOCK_UN)
        return True

    take = partial(fcntl.flock, lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    _AFTER_A_PROBE.call(take, tries=_TRIES, retry_if=is_only_probed)


def folder_name(text: str) -> str:
    """A safe name that people can recognise and that no other text gets."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", os.path.basename(text)).strip("-")[:40] or "x"
    return f"{readable}-{hashlib.sha256(os.fsencode(text)).hexdigest()[:12]}"
