"""One container's process, in bubblewrap."""

import contextlib
import json
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from lab.kubernetes.admin_api import Object
from lab.kubernetes.stand_in.container_log import ContainerLog
from lab.kubernetes.stand_in.volumes import Volume


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


@dataclass(frozen=True)
class Launch:
    command: list[str]
    variables: dict[str, str]
    working_dir: str
    mounts: dict[str, Volume]
    uid: int
    gid: int
    hostname: str


class Sandbox:
    """Starts at once. `state` is the container's state in the API's words.

    The command is process 1 of its namespace, as in a real container: it ignores SIGTERM unless it
    handles it, and its children end with it. It also ends with the thread that started it.
    """

    def __init__(self, bwrap: Path, root: Path, launch: Launch, on_exit: Callable[[], None]) -> None:
        self.log = ContainerLog()
        self.state: Object = {"running": {"startedAt": timestamp()}}
        read_end, write_end = os.pipe()
        self._process = subprocess.Popen(
            [bwrap, "--json-status-fd", str(write_end), *_arguments(root, launch)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[write_end],
            umask=0o022,
        )
        os.close(write_end)
        self._reports = os.fdopen(read_end)
        self._command_pid = json.loads(self._reports.readline() or "{}").get("child-pid")
        self._reader = threading.Thread(target=self._follow, args=[on_exit], daemon=True)
        self._reader.start()

    @property
    def exit_code(self) -> int | None:
        return self.state.get("terminated", {}).get("exitCode")

    def send(self, number: signal.Signals) -> None:
        if self._command_pid and self._process.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._command_pid, number)

    def wait(self, seconds: float | None = None) -> None:
        self._reader.join(seconds)

    def _follow(self, on_exit: Callable[[], None]) -> None:
        assert self._process.stdout
        line = b""
        with self._process, self._reports:
            for line in self._process.stdout:
                self.log.append(line)
            # bubblewrap reports an exit code only for a command that it could start.
            started = "exit-code" in self._reports.read()
        code = self._process.returncode
        if started:
            outcome = {"exitCode": code, "reason": "Error" if code else "Completed"}
        else:
            outcome = {"exitCode": 128, "reason": "StartError", "message": line.decode(errors="replace")}
        self.log.close()
        self.state = {"terminated": {**self.state["running"], "finishedAt": timestamp(), **outcome}}
        on_exit()


def _arguments(root: Path, launch: Launch) -> list[str]:
    arguments = ["--unshare-all", "--unshare-user", "--as-pid-1", "--die-with-parent", "--new-session"]
    arguments += ["--uid", str(launch.uid), "--gid", str(launch.gid), "--cap-drop", "ALL"]
    arguments += ["--hostname", launch.hostname, "--bind", str(root), "/", "--proc", "/proc", "--dev", "/dev"]
    for target, volume in sorted(launch.mounts.items()):  # parents first
        arguments += ["--ro-bind" if volume.read_only else "--bind", str(volume.path), target]
    arguments += ["--dir", launch.working_dir, "--chdir", launch.working_dir, "--clearenv"]
    for name, value in launch.variables.items():
        arguments += ["--setenv", name, value]
    return [*arguments, "--", *launch.command]
