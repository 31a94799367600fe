"""One step's files and its supervisor. All that is known about a step is read from here."""

import fcntl
import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import job_controller_agent
from job_controller.backend import JobProgress
from job_controller.staging import Observation
from job_controller_agent.files import receipts, records
from job_controller_agent.files.disks import read_file, write_whole
from job_controller_agent.files.removal import remove_tree

PACKAGE = Path(__file__).parent
AGENT_PATH = Path(job_controller_agent.__file__).parents[1]
GRACE_SECONDS = 5
MOST_OBSERVED = 5000
"""Folders. Each step needs a watch for each, and a user has only so many."""


@dataclass(frozen=True)
class Launch:
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(repr=False)
    """Of the runtime's client, not of the step."""
    engine: str = ""
    container: str = ""
    """With `engine`: what has to be removed once the step has ended."""


class StepFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.scratch = path, path / "scratch"
        self.input = path / "input"
        """Holds REANA's secret files, so the supervisor removes it when the step ends."""
        self.secrets = self.input / "secrets"

    @classmethod
    def of(cls, job_id: str, backend_folder: Path) -> "StepFolder":
        return cls(backend_folder.absolute() / "steps" / job_id)

    def write_input(
        self, command: str, variables: Mapping[str, str], files: Mapping[str, bytes], umask: int | None = None
    ) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        remove_tree(str(self.input))  # a start that was cut off may have left a draft among the secrets
        self.secrets.mkdir(parents=True, exist_ok=True)
        self.scratch.mkdir(exist_ok=True)
        shutil.copyfile(PACKAGE / "scripts/step.sh", self.input / "step.sh")
        (self.input / "umask").write_text(f"{0o022 if umask is None else umask:03o}\n")
        (self.input / "command").write_bytes(command.encode())
        entries = "".join(f"{name}={value}\0" for name, value in variables.items())
        write_whole(f"{self.input}/environment", entries.encode(errors="surrogateescape"), 0o400)
        for name, content in files.items():
            write_whole(f"{self.secrets}/{name}", content, 0o400)

    def ask_to_observe(self, workspace: str, folders: Iterable[bytes]) -> None:
        if len(watched := list(islice(folders, MOST_OBSERVED + 1))) <= MOST_OBSERVED:
            (self.input / "folders").write_bytes(records.joined([os.fsencode(workspace), *watched]))
        else:
            (self.path / "observed").write_text(f"the workspace has over {MOST_OBSERVED} folders\0")

    def observation(self) -> Observation | None:
        try:
            gap, *seen = map(os.fsdecode, records.split((self.path / "observed").read_bytes()))
        except (FileNotFoundError, ValueError):
            return None
        rows = [each.split(" ", 2) for each in seen]
        opened = {
            path: (int(size), int(time)) if size != "-" else None for size, time, path in rows if size != "/"
        }
        return Observation(opened, [path for size, _, path in rows if size == "/"], gap, is_shared=True)

    def start(
        self, launch: Launch, log: Path, secrets: Mapping[str, str] = {}, masked: Collection[str] = ()
    ) -> "subprocess.Popen[bytes]":
        """`masked` names those of the secrets that must not show in the log."""
        with suppress(FileExistsError):
            os.mkfifo(self.path / "control", 0o600)
        settings = [AGENT_PATH, self.path, log, GRACE_SECONDS, launch.engine, launch.container]
        supervisor = [sys.executable, "-I", "-S", str(PACKAGE / "supervise.py"), *map(str, settings)]
        environment = {f"COMMAND_{name}": value for name, value in launch.environment.items()}
        environment |= {f"SECRET_{name}": value for name, value in secrets.items()}
        environment |= {f"MASKED_{name}": secrets[name] for name in masked}
        environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")  # a module's Python needs it
        with (self.path / "lock").open("a+b") as lock, (self.path / "errors").open("ab") as errors:
            fcntl.flock(lock, fcntl.LOCK_EX)
            return subprocess.Popen(
                [*supervisor, *launch.arguments],
                stdin=lock,
                stdout=errors,
                stderr=errors,
                cwd="/",
                env=environment,
                start_new_session=True,
            )

    def was_started(self) -> bool:
        # In this order: a supervisor writes its mark before it lets go of the lock.
        return self.is_alive() or (self.path / "started").exists()

    def is_alive(self) -> bool:
        try:
            self._await_lock(fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False

    def wait(self) -> None:
        self._await_lock(0)

    def _await_lock(self, flags: int) -> None:
        with suppress(FileNotFoundError), (self.path / "lock").open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | flags)

    def cancel(self) -> None:
        """The mark is for a supervisor that does not listen yet."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        (self.path / "cancelled").touch()
        flags = os.O_RDWR | os.O_NONBLOCK  # for reading too, so it cannot block or break when nobody listens
        with suppress(FileNotFoundError), open(os.open(self.path / "control", flags), "wb", 0) as pipe:
            pipe.write(b"\n")

    def was_cancelled(self) -> bool:
        return (self.path / "cancelled").exists()

    def measurements(self) -> JobProgress:
        """Empty if the supervisor never ran the step, or did not live to see its end."""
        started, ended = self.path / "started", self.path / "exit"
        try:
            exit_code, seconds = int(ended.read_text()), ended.stat().st_mtime - started.stat().st_mtime
        except (FileNotFoundError, ValueError):
            return JobProgress()
        peaks = [int(kib) << 10 for kib in self._text("peaks").split() if kib.isdecimal()]
        return JobProgress(
            exit_code=exit_code,
            run_seconds=round(max(0, seconds), 3),
            cpu_seconds=receipts.cpu_seconds(self._text("times")),
            peak_memory=max(peaks, default=None),
        ).without_unknowns()

    def ended_at(self) -> float | None:
        with suppress(FileNotFoundError):
            return (self.path / "exit").stat().st_mtime_ns / 1e9
        return None

    def notes(self) -> list[str]:
        """What the supervisor has to say about a step that has ended."""
        notes = [note] if (note := self._text("left-running")) else []
        if (self.path / "log-cut").exists():
            notes.append("The log may lack its end. Check the room in state_dir.")
        return notes

    def supervisor_errors(self) -> str:
        return self._text("errors")[-500:]

    def _text(self, name: str) -> str:
        return read_file(bytes(self.path / name)).decode(errors="replace").strip()
