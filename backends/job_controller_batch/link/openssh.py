"""The system's ssh with one shared connection. It is the `openssh` transport, and rsync's too."""

import subprocess
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from job_controller.backend import ControllerError
from job_controller_batch.link.children import Child, run_briefly
from job_controller_batch.link.kerberos import Ticket
from job_controller_batch.link.mytoken import Mytoken
from job_controller_batch.link.shared_sessions import SharedSessions
from job_controller_batch.link.standing_login import NO_EXTRAS, StandingLogin, socket_folder
from job_controller_batch.link.target import Target
from job_controller_batch.link.transport import (
    SESSION_COMMAND,
    TOO_MANY_KEYS,
    LoginPacer,
    LoginRefused,
)


class OpenSsh:
    def __init__(
        self, target: Target, link_timeout: float, ticket: Ticket | None, mytoken: Mytoken | None
    ) -> None:
        self._target = target
        self._ticket = ticket
        self._mytoken = mytoken
        self._link_timeout = link_timeout
        self.standing_login = StandingLogin(target)
        self._pacer = LoginPacer()
        self._master: Child | None = None
        self._socket: Path | None = None
        self._closed = threading.Event()
        self._shared = SharedSessions(self.standing_login, target.host, link_timeout, self._closed)
        self.environment: dict[str, str] = {}

    def client_command(self) -> list[str]:
        """An ssh command line, short of the host, that uses the shared connection. Logs in where needed."""
        if self.standing_login.is_open():
            command = [*self._ssh(), *self.standing_login.client_options()]
            self._shared.await_place([*command, self._target.name])
            return command
        if self._target.value("controlpath") and self._users_master_runs():
            return [*self._ssh(), "-oControlMaster=no"]
        with self.standing_login.awaited(), self._pacer.turn():
            if not (self._master and self._master.is_running and self._listens()):
                self._log_in()
        return [*self._ssh(), "-oControlMaster=no", f"-S{self._socket}"]

    def open_stream(self) -> Child:
        command = [*self.client_command(), self._target.name, SESSION_COMMAND]
        if self.standing_login.is_open():
            return self._shared.open_stream(command, self.environment)
        return Child(command, self.environment, piped=True)

    def close(self) -> None:
        self._closed.set()
        self._end_master()
        if self._ticket:
            self._ticket.close()

    def _ssh(self, first_options: Sequence[str] = ()) -> list[str]:
        """Of two values for one option, ssh takes the first."""
        forced = {
            "BatchMode": "yes",
            "StrictHostKeyChecking": "yes",
            "UpdateHostKeys": "no",
            **NO_EXTRAS,
            "RequestTTY": "no",
            "ControlPersist": "no",
            "LogLevel": "ERROR",
            "ConnectTimeout": max(1, round(self._link_timeout)),
            "ServerAliveInterval": max(1, round(self._link_timeout / 3)),
            "ServerAliveCountMax": 2,
        }
        # Of the ciphers that ssh_config allows, AES-GCM costs half the CPU time of ssh's first choice.
        if ciphers := self._target.value("ciphers"):
            forced["Ciphers"] = ",".join(sorted(ciphers.split(","), key=lambda name: "-gcm@" not in name))
        options = (f"-o{key}={value}" for key, value in forced.items())
        return ["ssh", *first_options, *options, *self._target.options]

    def _users_master_runs(self) -> bool:
        try:
            return (
                run_briefly([*self._ssh(), "-Ocheck", self._target.name], self._link_timeout).returncode == 0
            )
        except subprocess.TimeoutExpired:
            return False

    def _listens(self) -> bool:
        return self._socket is not None and self._socket.exists()

    def _log_in(self) -> None:
        self._end_master()
        if self._mytoken:
            with self._mytoken.credentials(socket_folder()) as credentials:
                self._start_master(*credentials)
        elif self._ticket:
            self.environment = self._ticket.environment(socket_folder())
            expires_at = self._ticket.expires_at
            master = self._start_master((), self.environment)
            if self._target.value("gssapidelegatecredentials") == "yes":
                end = partial(self._end_before_expiry, master, self._ticket, expires_at)
                threading.Thread(target=end, name="forwarded ticket", daemon=True).start()
        else:
            self._start_master((), {})

    def _end_before_expiry(self, master: Child, ticket: Ticket, expires_at: float) -> None:
        """Only a new login forwards a new ticket. Without one, AFS and CERN's HTCondor shut us out."""
        margin = max(1, (expires_at - time.time()) / 4)
        while master.is_running and not self._closed.wait(min(margin / 4, 60)):
            if time.time() > expires_at - margin and ticket.expires_at > expires_at:
                master.stop()

    def _start_master(self, first_options: Sequence[str], environment: Mapping[str, str]) -> Child:
        self._socket = socket_folder() / uuid.uuid4().hex[:12]
        command = [*self._ssh(first_options), "-oControlMaster=yes", f"-S{self._socket}", "-N"]
        master = self._master = Child([*command, self._target.name], environment)
        deadline = time.monotonic() + 2 * self._link_timeout
        while not self._listens():
            if not master.is_running:
                raise self._explain(master.errors())
            if self._closed.wait(0.01) or time.monotonic() > deadline:
                self._end_master()
                raise self._target.unreachable("the login did not finish in time")
        return master

    def _end_master(self) -> None:
        master, self._master = self._master, None
        if master:
            master.close()
        if self._socket:
            self._socket.unlink(missing_ok=True)

    def _explain(self, errors: str) -> ControllerError:
        if "IDENTIFICATION HAS CHANGED" in errors or "REVOKED" in errors:
            return self._target.changed_key()
        if "Host key verification failed" in errors:
            return self._target.unknown_key()
        lines = [line.strip().rstrip(".") for line in errors.splitlines()] or ["the connection was closed"]
        for line in lines:
            if "Permission denied (" in line and self._ticket:
                return LoginRefused(
                    f"{self._target.host} refused the Kerberos ticket of {self._ticket.principal}: {line}. "
                    "Check that the site takes Kerberos logins, that this principal may use the account, and "
                    "that the host's name is the one that Kerberos knows it by."
                )
            if "Permission denied (" in line and self._mytoken:
                return LoginRefused(
                    f"{self._target.host} refused the access token: {line}. Check that its sshd asks for an "
                    "`Access Token`, and ask the site whether your account is suspended."
                )
            if "Permission denied (" in line or TOO_MANY_KEYS in line:
                return self._target.refused(line.rpartition(": ")[2])
        return self._target.unreachable(lines[-1].removeprefix("ssh: "))
