"""The application on waitress."""

import json
import logging
import resource
import socket
from pathlib import Path
from typing import Any, cast

from flask import Flask
from waitress.channel import HTTPChannel
from waitress.server import BaseWSGIServer, create_server
from waitress.task import ErrorTask, WSGITask

from job_controller.api.access import SENDER_UID, peer_uid
from job_controller.api.app import SAFETY_HEADERS, TOO_LARGE
from job_controller.api.parsing import SIZE_LIMIT
from job_controller.errors import ControllerError

CONNECTION_LIMIT = 1000
THREADS = 32
_PROXY_HEADERS = {
    f"HTTP_{name}" for name in ("FORWARDED", "VIA", "X_FORWARDED_FOR", "X_FORWARDED_HOST", "X_REAL_IP")
}


class _JsonErrorTask(ErrorTask):
    """What waitress refuses by itself gets the same shape as any other error."""

    def execute(self) -> None:
        error = cast(Any, self.request).error
        text = TOO_LARGE if error.code == 413 else f"{error.reason}: {str(error.body)[:200]}"
        body = json.dumps({"message": text}).encode()
        # Its 501 is for an unknown Transfer-Encoding, which is the client's mistake.
        self.status = "400 Bad Request" if error.code == 501 else f"{error.code} {error.reason}"
        self.response_headers = [("Content-Type", "application/json"), *SAFETY_HEADERS.items()]
        self.close_on_finish = True
        self.content_length = len(body)
        self.write(body)


class _Task(WSGITask):
    def get_environment(self) -> dict[str, Any]:
        environment: dict[str, Any] = super().get_environment()
        # A proxy's account says nothing of who is behind it.
        if _PROXY_HEADERS.isdisjoint(environment):
            environment[SENDER_UID] = cast(_Channel, self.channel).peer_uid
        return environment


class _Channel(HTTPChannel):
    task_class = _Task
    error_task_class = _JsonErrorTask

    def __init__(self, server: BaseWSGIServer, sock: socket.socket, *others: Any, **named: Any) -> None:
        self.peer_uid = None if sock.family == socket.AF_UNIX else peer_uid(sock)
        super().__init__(server, sock, *others, **named)


def resolve(host: str) -> str:
    """The one address to listen on. IPv4 comes first, since REANA's clients use it."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise ControllerError(f"Cannot find the address of {host!r}: {error}. Check --host.") from error
    return str(min(found, key=lambda entry: entry[0] != socket.AF_INET)[4][0])


def listen(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        return socket.create_server((address, port), family=family, backlog=CONNECTION_LIMIT)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise ControllerError(
            f"Cannot listen on {address}, port {port}: {cause}. Choose another --port or --host."
        ) from error


def listen_for_proxy(path: Path) -> socket.socket:
    """Whoever can reach `path` is believed about a request's sender, so keep it in a private folder."""
    try:
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX, backlog=CONNECTION_LIMIT)
    except OSError as error:
        raise ControllerError(f"Cannot listen on {path}: {error}. Check its folder.") from error


def make_server(app: Flask, listener: socket.socket) -> BaseWSGIServer:
    _allow_descriptors(4 * CONNECTION_LIMIT)
    # It warns whenever a request waits for a thread, which is normal with hundreds of clients.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    proxy: dict[str, Any] = {}
    if listener.family == socket.AF_UNIX:
        # waitress calls the peer of a Unix socket "localhost".
        proxy = {"trusted_proxy": "localhost", "trusted_proxy_headers": {"x-forwarded-for"}}
    server = create_server(
        app,
        sockets=[listener],
        threads=THREADS,
        connection_limit=CONNECTION_LIMIT,
        asyncore_use_poll=True,
        # Past this waitress hangs up on a client that is still sending, which may then miss the answer.
        max_request_body_size=2 * SIZE_LIMIT,
        ident="job-controller",
        **proxy,
    )
    assert isinstance(server, BaseWSGIServer)
    server.channel_class = _Channel
    return server


def _allow_descriptors(wanted: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
