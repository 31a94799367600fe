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
from job_controller_agent.files.disks import write_whole

_FOLDER, _FACTS, _FORMAT = "invocations", "facts.json", 1


@dataclass(frozen=True, kw_only=True)
class InvocationFacts:
    workspace: str
    reana_yaml: str
    started: float
    host: str
    pid: int


class Invocation:
    """Its files exist from the start, since NFS remembers a missing name. Each look opens them anew."""

    def __init__(self, folder: Path, facts: InvocationFacts) -> None:
        self.folder, self.facts, self.home = folder, facts, Home(folder.parent.parent)
        self.log = folder / "log"
        self.errors = folder / "errors"
        """The standard error of a detached run."""
        self.exit_file = folder / "exit"
        """Locked while the command runs. It then holds the exit code, unless the command was killed."""
        self.stop_file = folder / "stop"
        """Any content asks the command to stop."""

    def is_alive(self) -> bool:
        return is_locked(self.exit_file)

    def exit_code(self) -> int:
        """Of one that is no longer alive."""
        try:
            return int(self.exit_file.read_text())
        except (OSError, ValueError):
            raise ControllerError(
                f"The run (process {self.facts.pid} on {self.facts.host}) is gone and left no exit code: it "
                "was killed, or its machine restarted. `job-controller status` asks how its jobs stand, "
                "and `run --resume` continues it."
            ) from None

    def ask_to_stop(self) -> None:
        cure = f"Make room there, or stop the run with `kill -INT {self.facts.pid}` on {self.facts.host}."
        with os_errors_as(f"Cannot write {self.stop_file}", cure):
            self.stop_file.write_text("stop\n")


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
        write_whole(f"{invocation.folder}/{_FACTS}", json.dumps({"format": _FORMAT, **asdict(facts)}))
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
