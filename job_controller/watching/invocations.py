"""What each `run` command leaves in its home, so that other processes can follow it and stop it.

These are plain files, not SQLite, so that they also serve another machine that shares `state_dir`.
"""

import fcntl
import json
import os
import socket
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from job_controller.core.homes import Home, is_locked
from job_controller.errors import ControllerError, os_errors_as

_FOLDER, _FACTS, _FORMAT = "invocations", "facts.json", 1


@dataclass(frozen=True, kw_only=True)
class InvocationFacts:
    workspace: str
    reana_yaml: str
    started: float
    host: str
    pid: int


@dataclass(frozen=True)
class Invocation:
    """Its files exist from the start, since NFS remembers a missing name. Each look opens them anew."""

    folder: Path
    facts: InvocationFacts

    @property
    def home(self) -> Home:
        return Home(self.folder.parent.parent)

    @property
    def log(self) -> Path:
        return self.folder / "log"

    @property
    def errors(self) -> Path:
        """The standard error of a detached run."""
        return self.folder / "errors"

    @property
    def exit_file(self) -> Path:
        """Locked while the command runs. It then holds the exit code, unless the command was killed."""
        return self.folder / "exit"

    @property
    def stop_file(self) -> Path:
        """Any content asks the command to stop."""
        return self.folder / "stop"

    def is_alive(self) -> bool:
        return is_locked(self.exit_file)

    def exit_code(self) -> int | None:
        try:
            return int(self.exit_file.read_text())
        except (OSError, ValueError):
            return None

    def ask_to_stop(self) -> None:
        try:
            self.stop_file.write_text("stop\n")
        except OSError as error:
            raise ControllerError(
                f"Cannot write {self.stop_file}: {error.strerror}. Make room there, or stop the run with "
                f"`kill -INT {self.facts.pid}` on {self.facts.host}."
            ) from error


def begin_invocation(home: Home, workspace: Path, reana_yaml: Path) -> tuple[Invocation, int]:
    """Only for the holder of the home. The invocation is alive until the returned descriptor is closed."""
    facts = InvocationFacts(
        workspace=str(workspace),
        reana_yaml=str(reana_yaml),
        started=time.time(),
        host=socket.gethostname(),
        pid=os.getpid(),
    )
    number = max((int(folder.name) for folder in _folders(home)), default=0) + 1
    invocation = Invocation(home.folder / _FOLDER / str(number), facts)
    with os_errors_as(f"Cannot write in {invocation.folder}", "Check that its disk has room."):
        invocation.folder.mkdir(parents=True)
        invocation.log.touch()
        invocation.stop_file.touch()
        lock = os.open(invocation.exit_file, os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(lock, fcntl.LOCK_EX)
        # Last, and whole: the folder counts only once this is there.
        draft = invocation.folder / f"{_FACTS}.part"
        draft.write_text(json.dumps({"format": _FORMAT, **asdict(facts)}))
        draft.replace(invocation.folder / _FACTS)
    return invocation, lock


def last_invocation(home: Home) -> Invocation | None:
    for folder in reversed(_folders(home)):
        try:
            fields = json.loads((folder / _FACTS).read_bytes())
            if fields.pop("format") > _FORMAT:
                raise ControllerError(f"{folder} is from a newer job-controller. Upgrade this one.")
            return Invocation(folder, InvocationFacts(**fields))
        except FileNotFoundError:
            continue
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ControllerError(f"Cannot read {folder / _FACTS}: {error}. Remove that folder.") from error
    return None


def last_invocations(state_dir: Path, workspace: Path | None) -> list[Invocation]:
    """One for each workspace, or for this one. Oldest first."""
    homes = [Home.of_run(state_dir, workspace.expanduser())] if workspace else Home.all_in(state_dir)
    return sorted(filter(None, map(last_invocation, homes)), key=lambda each: each.facts.started)


def _folders(home: Home) -> list[Path]:
    numbered = (folder for folder in home.folder.glob(f"{_FOLDER}/*") if folder.name.isdecimal())
    return sorted(numbered, key=lambda folder: int(folder.name))
