"""The `paramiko` transport."""

import base64
import logging
import socket
import threading
from contextlib import suppress
from typing import Any, NoReturn

import fabric
import paramiko

from job_controller_batch.link.target import Target
from job_controller_batch.link.transport import SESSION_COMMAND, TOO_MANY_KEYS, LoginPacer

# paramiko logs a traceback for each broken link, which the controller reports in its own words.
# With a logger of our own, a program that embeds us keeps paramiko's log for its own connections.
_QUIET_LOG = f"{__name__}.paramiko"
logging.getLogger(_QUIET_LOG).setLevel(logging.CRITICAL)

_BROKEN = (paramiko.SSHException, OSError, EOFError)


class FabricTransport:
    def __init__(self, target: Target, link_timeout: float) -> None:
        self._target = target
        self._link_timeout = link_timeout
        self._pacer = LoginPacer()
        self._logins: list[_Login] = []

    def open_stream(self) -> "_ChannelStream":
        with self._pacer.turn():
            for login in list(self._logins):
                try:
                    return login.open_stream()
                except _BROKEN:
                    # A live login that refuses has reached the server's MaxSessions.
                    if not login.transport.is_active():
                        self._logins.remove(login)
                        login.close()
            login = _Login(self._target, self._link_timeout)
            try:
                stream = login.open_stream()
            except _BROKEN as error:
                login.close()
                why = str(error) or "the connection ended"
                raise self._target.unreachable(f"it opens no session ({why})") from error
            self._logins.append(login)
            return stream

    def close(self) -> None:
        for login in list(self._logins):
            login.close()


class _Login:
    def __init__(self, target: Target, link_timeout: float) -> None:
        self._link_timeout = link_timeout
        self._closed = threading.Event()
        self._hops: list[fabric.Connection] = []
        try:
            for hop in (*target.jump_hosts(), target):
                self._connect(hop)
        except BaseException:
            self.close()
            raise
        self.transport: paramiko.Transport = self._hops[-1].transport
        self._hops[0].transport.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._keep_alive, name="keep-alive", daemon=True).start()

    def open_stream(self) -> "_ChannelStream":
        channel = self.transport.open_session(timeout=self._link_timeout)
        channel.exec_command(SESSION_COMMAND)
        return _ChannelStream(channel)

    def close(self) -> None:
        self._closed.set()
        # The outermost first: closing an inner one writes to it, which blocks on a silent link.
        for connection in self._hops:
            with suppress(*_BROKEN):
                connection.client.close()

    def _connect(self, hop: Target) -> None:
        timeouts = dict.fromkeys(("banner_timeout", "auth_timeout", "channel_timeout"), self._link_timeout)
        options: dict[str, Any] = {
            "look_for_keys": False,
            "transport_factory": _RefusalNotingTransport,
            **timeouts,
        }
        address = (hop.value("hostname"), int(hop.value("port")))
        connection = fabric.Connection(
            address[0],
            user=hop.value("user"),
            port=address[1],
            config=fabric.Config(overrides={"load_ssh_configs": False}, lazy=True),
            connect_timeout=self._link_timeout,
            connect_kwargs={**options, "key_filename": hop.identity_files()},
        )
        connection.client.set_log_channel(_QUIET_LOG)
        connection.client.set_missing_host_key_policy(_Refuse(hop))
        for key in _known_keys(hop):
            connection.client.get_host_keys().add(hop.host_key_name, key.get_name(), key)
        self._hops.append(connection)
        try:
            if len(self._hops) > 1:
                connection.connect_kwargs["sock"] = self._hops[-2].transport.open_channel(
                    "direct-tcpip", address, ("", 0), timeout=self._link_timeout
                )
            connection.open()
        except paramiko.BadHostKeyException as error:
            raise hop.changed_key() from error
        except (*_BROKEN, ValueError) as error:
            transport = connection.client.get_transport()
            if transport and (refusal := transport.refusal()):
                raise hop.refused(refusal) from error
            raise hop.unreachable(_describe(error)) from error

    def _keep_alive(self) -> None:
        """paramiko's own keep-alive expects no answer, so it would never notice a silent link."""
        while not self._closed.wait(self._link_timeout / 3) and self.transport.is_active():
            watchdog = threading.Timer(self._link_timeout * 2 / 3, self.close)
            watchdog.daemon = True
            watchdog.start()
            with suppress(*_BROKEN):
                self.transport.global_request("keepalive@openssh.com", wait=True)
            watchdog.cancel()
        self.close()


class _RefusalNotingTransport(paramiko.Transport):
    """Notes how a login failed. paramiko only raises what its last guess at the last key's type raised."""

    _refusal = ""
    _link_failed = False

    def refusal(self) -> str:
        """Why the server did not let us in, or "" if the link is to blame."""
        is_sound = self.is_active() and self.initial_kex_done and not self._link_failed
        return self._refusal or ("no key was accepted" if is_sound else "")

    def auth_publickey(self, *arguments: Any, **options: Any) -> list[str]:
        try:
            return super().auth_publickey(*arguments, **options)
        except _BROKEN as error:
            # A send can fail before the thread that reads has seen the link's end.
            is_answer = isinstance(error, paramiko.AuthenticationException) and "timeout" not in str(error)
            self._link_failed |= not is_answer
            raise

    def auth_interactive_dumb(self, *arguments: Any, **options: Any) -> NoReturn:
        """paramiko would read a one-time code from standard input, and hang."""
        self._refusal = "it asks a question"
        raise paramiko.AuthenticationException

    def _parse_disconnect(self, message: paramiko.Message) -> None:
        """paramiko would only log the reason, and has no public way to it.

        This is the one private part that we rely on. `make test-paramiko` tries each allowed major release.
        """
        message.get_int()
        if TOO_MANY_KEYS.encode() in message.get_binary():
            self._refusal = TOO_MANY_KEYS


class _Refuse(paramiko.MissingHostKeyPolicy):
    def __init__(self, target: Target) -> None:
        self._target = target

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> NoReturn:
        raise self._target.unknown_key()


def _known_keys(target: Target) -> list[paramiko.PKey]:
    lines = target.known_host_lines()
    revoked = {words[3] for words in lines if words[0] == "@revoked" and len(words) > 3}
    keys = []
    for words in lines:
        if len(words) > 2 and not words[0].startswith("@") and words[2] not in revoked:
            with suppress(ValueError, paramiko.SSHException, paramiko.pkey.UnknownKeyType):
                keys.append(paramiko.PKey.from_type_string(words[1], base64.b64decode(words[2])))
    return keys


def _describe(error: Exception) -> str:
    if isinstance(error, paramiko.ssh_exception.NoValidConnectionsError):
        error = next(iter(error.errors.values()))
    if isinstance(error, socket.gaierror) or (isinstance(error, OSError) and error.errno != 104):
        return error.strerror or str(error)
    # One wording, so that a long outage is one repeated error.
    return "the connection ended before the login"


class _ChannelStream:
    def __init__(self, channel: paramiko.Channel) -> None:
        self._channel = channel

    def send(self, data: bytes, timeout: float) -> None:
        self._channel.settimeout(timeout)
        try:
            for start in range(0, len(data), 1 << 15):
                self._channel.sendall(data[start : start + (1 << 15)])
        except (paramiko.SSHException, EOFError) as error:
            raise BrokenPipeError from error

    def receive(self, timeout: float) -> bytes:
        self._channel.settimeout(timeout)
        try:
            return self._channel.recv(1 << 20)
        except (paramiko.SSHException, EOFError):
            return b""

    def errors(self) -> str:
        with suppress(*_BROKEN):
            if self._channel.recv_stderr_ready():
                return self._channel.recv_stderr(1 << 20)[-8192:].decode(errors="replace").strip()
        return ""

    def close(self) -> None:
        with suppress(*_BROKEN):
            self._channel.close()
