"""What uWSGI's worker runs: it hands each request on to the controller, and keeps no state.

uWSGI replaces its worker in the middle of a workflow. The controller is a process of its own, which
additions.ini starts.
"""

import contextlib
import http.client
import json
import os
import socket
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus
from wsgiref.types import StartResponse, WSGIEnvironment

PATIENCE = 100
"""Seconds that a request waits for a controller that is starting. Less than uWSGI's `http-timeout`."""
_PIECE = 2**16
_HOP_BY_HOP = {"connection", "expect", "keep-alive", "te", "transfer-encoding", "upgrade"}

_HOST = os.environ.get("FLASK_RUN_HOST", "")
if not _HOST.startswith("unix://"):
    raise RuntimeError("No controller was started beside this worker. Use the image's own `uwsgi` command.")
_SOCKET = _HOST.removeprefix("unix://")


@dataclass(frozen=True)
class _Answer:
    status: str
    headers: list[tuple[str, str]]
    body: bytes


def app(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    answer = _answer(environ)
    # uWSGI drops some kept connections without a word, and the poll that is sent on one fails.
    start_response(answer.status, [*answer.headers, ("Connection", "close")])
    return [answer.body]


def _answer(environ: WSGIEnvironment) -> _Answer:
    if "HTTP_TRANSFER_ENCODING" in environ:
        return _error(HTTPStatus.LENGTH_REQUIRED, "uWSGI takes no chunked requests. Send a Content-Length.")
    length = environ.get("CONTENT_LENGTH") or "0"
    if not length.isdecimal() or len(length) > 18:
        return _error(HTTPStatus.BAD_REQUEST, "The Content-Length must be a number of bytes.")
    can_repeat = environ["REQUEST_METHOD"] != "POST" and int(length) == 0
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            with socket.socket(socket.AF_UNIX) as link:
                link.connect(_SOCKET)
                return _exchange(link, environ, int(length))
        except (FileNotFoundError, ConnectionRefusedError):
            pass  # it is starting, and has been sent nothing
        except (ValueError, http.client.InvalidURL):
            return _error(HTTPStatus.BAD_REQUEST, "The request's first line or a header is malformed.")
        except (OSError, http.client.HTTPException):
            if not can_repeat:
                text = "The request was cut short. GET /jobs shows whether it took effect."
                return _error(HTTPStatus.BAD_GATEWAY, text)
        time.sleep(0.1)
    text = "The job controller does not answer. The log of the container job-controller says why."
    return _error(HTTPStatus.SERVICE_UNAVAILABLE, text)


def _exchange(link: socket.socket, environ: WSGIEnvironment, length: int) -> _Answer:
    connection = http.client.HTTPConnection("localhost")
    connection.sock = link
    # The controller refuses a body that is too large without reading it.
    with contextlib.suppress(BrokenPipeError, ConnectionResetError):
        body = _body(environ, length) if length else None
        connection.request(environ["REQUEST_METHOD"], environ["REQUEST_URI"], body, _headers(environ, length))
    with connection.getresponse() as response:
        headers = [(name, value) for name, value in response.getheaders() if name.lower() not in _HOP_BY_HOP]
        return _Answer(f"{response.status} {response.reason}", headers, response.read())


def _headers(environ: WSGIEnvironment, length: int) -> dict[str, str]:
    headers = {
        key.removeprefix("HTTP_").replace("_", "-").lower(): value
        for key, value in environ.items()
        if key.startswith("HTTP_") or key == "CONTENT_TYPE"
    }
    headers["content-length"] = str(length)
    # The controller decides by this who may ask, so whatever the client sent is overwritten.
    headers["x-forwarded-for"] = environ["REMOTE_ADDR"]
    return {name: value for name, value in headers.items() if name not in _HOP_BY_HOP}


def _body(environ: WSGIEnvironment, length: int) -> Iterator[bytes]:
    while length:
        piece = environ["wsgi.input"].read(min(length, _PIECE))
        if not piece:
            raise OSError("The client sent less than its Content-Length.")
        length -= len(piece)
        yield piece


def _error(status: HTTPStatus, message: str) -> _Answer:
    body = json.dumps({"message": message}).encode()
    headers = [("Content-Type", "application/json"), ("Content-Length", str(len(body)))]
    return _Answer(f"{status.value} {status.phrase}", headers, body)
