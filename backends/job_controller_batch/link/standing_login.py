"""The connection that `job-controller login` leaves open: an OpenSSH master on a socket that all can name."""

import fcntl
import hashlib
import os
import shlex
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller.toolkit import default_state_dir, private_folder
from job_controller_batch.link.target import Target
from job_controller_batch.link.transport import HostKeyRefused, LoginLapsed, LoginRefused

_CROWDED_FOR = 30
_SOCKET_PATH_LIMIT = 100
NO_EXTRAS = {"ClearAllForwardings": "yes", "ForwardAgent": "no", "ForwardX11": "no", "RemoteCommand": "none"}
_MASTER_OPTIONS = {
    "ControlMaster": "yes",
    "ControlPersist": "yes",
    "BatchMode": "no",
    "StrictHostKeyChecking": "ask",
    **NO_EXTRAS,
    "ConnectTimeout": 60,
    # A new login needs a person, so this one sits out five minutes of silence.
    "ServerAliveInterval": 30,
    "ServerAliveCountMax": 10,
}


def socket_folder() -> Path:
    """Private, and short enough for a socket's address."""
    base = tempfile.gettempdir()
    return private_folder(base if len(base) < _SOCKET_PATH_LIMIT - 60 else "/tmp", "job-controller-ssh")


class StandingLogin:
    def __init__(self, target: Target) -> None:
        self._target = target

    def is_open(self) -> bool:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(5)
            return probe.connect_ex(str(self._socket)) == 0

    def client_options(self) -> list[str]:
        # An ssh that the master turns away would try a login of its own, and such failures lock accounts.
        # In its place, it leaves word of the refusal for all who share the login.
        leave_word = shlex.join(["touch", str(self._refusal)]).replace("%", "%%")
        return ["-oControlMaster=no", f"-S{self._socket}", f"-oProxyCommand={leave_word}"]

    def is_crowded(self) -> bool:
        """Some process was refused a session just now, as happens at the server's MaxSessions."""
        try:
            return abs(time.time() - self._refusal.stat().st_mtime) < _CROWDED_FOR
        except FileNotFoundError:
            return False

    def open(self) -> bool:
        """ssh asks its questions on the terminal. False if the login was open already."""
        with self._socket.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if self.is_open():
                return False
            self._socket.unlink(missing_ok=True)
            options = (f"-o{key}={value}" for key, value in _MASTER_OPTIONS.items())
            # The ssh to a jump host stays in the terminal's session, and must outlive it.
            self._run("nohup", "ssh", *options, "-N", "-f", errors=None)
            if not self.is_open():
                cure = "Check your answers, the network, and `host` in the config."
                if not os.isatty(0):
                    cure += " If the site asks questions, run this in a terminal."
                raise ControllerError(f"The login to {self._target.host} failed, as ssh says above. {cure}")
        with suppress(OSError):
            self._mark.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._mark.touch()
        return True

    def end(self) -> bool:
        """False if there was none."""
        was_open = self.is_open()
        if was_open and self._run("ssh", "-Oexit", errors=subprocess.DEVNULL) and self.is_open():
            raise ControllerError(f"The ssh that listens on {self._socket} does not end. Kill it.")
        return was_open

    @contextmanager
    def awaited(self) -> Iterator[None]:
        """Where `login` has been used, a refusal only means that somebody has to use it again."""
        try:
            yield
        except (HostKeyRefused, LoginLapsed):
            raise
        except LoginRefused as error:
            if not os.path.exists(self._mark):
                raise
            raise LoginLapsed(
                f"The login to {self._target.host} has ended. Run `job-controller login`."
            ) from error

    def _run(self, *command: str, errors: int | None) -> int:
        whole = [*command, f"-S{self._socket}", *self._target.options, self._target.name]
        nowhere = subprocess.DEVNULL
        return subprocess.run(whole, stdin=nowhere, stdout=nowhere, stderr=errors).returncode

    @property
    def _name(self) -> str:
        """The same for every alias and config that leads to the account by the same way."""
        way = "\0".join(map(self._target.value, ("user", "hostname", "port", "proxyjump", "proxycommand")))
        return f"login-{hashlib.sha256(way.encode()).hexdigest()[:12]}"

    @property
    def _socket(self) -> Path:
        return socket_folder() / self._name

    @property
    def _refusal(self) -> Path:
        return self._socket.with_suffix(".refused")

    @property
    def _mark(self) -> Path:
        """Not beside the socket: it has to outlast a reboot. Like the login, it belongs to no one config."""
        return default_state_dir() / "logins" / self._name
