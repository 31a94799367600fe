"""The kubelet's `containerLogs` endpoint, which the API server calls to read a pod's log."""

import contextlib
import ssl
import threading
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from lab.kubernetes.credentials import Credentials
from lab.kubernetes.stand_in.container_log import ContainerLog

# Takes a namespace, a pod and a container. Raises LookupError with the kubelet's words.
FindLog = Callable[[str, str, str], ContainerLog]


@contextlib.contextmanager
def serving_logs(credentials: Credentials, find_log: FindLog) -> Iterator[int]:
    """Yields the port."""
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=credentials.authority)
    tls.load_cert_chain(credentials.certificate, credentials.key)
    tls.verify_mode = ssl.CERT_REQUIRED
    with _LogServer(find_log) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        threading.Thread(target=server.serve_forever, name="stand-in-logs", daemon=True).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


class _LogServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, find_log: FindLog) -> None:
        super().__init__(("127.0.0.1", 0), _LogRequest)
        self.find_log = find_log


class _LogRequest(BaseHTTPRequestHandler):
    server: _LogServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(OSError):  # a reader may hang up at any time
            super().handle()

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        match url.path.split("/"):
            case ["", "containerLogs", namespace, pod, container]:
                try:
                    log = self.server.find_log(namespace, pod, container)
                except LookupError as error:
                    self._answer(400, iter([str(error).encode()]))
                else:
                    self._answer(200, _selected_text(log, dict(parse_qsl(url.query))))
            case _:
                self._answer(404, iter([b"the stand-in node serves only logs"]))

    def _answer(self, status: int, chunks: Iterator[bytes]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "text/plain")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in filter(None, chunks):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
        self.wfile.write(b"0\r\n\r\n")

    def log_message(self, format: str, *args: object) -> None:
        """Keeps requests out of the tests' output."""


def _selected_text(log: ContainerLog, query: dict[str, str]) -> Iterator[bytes]:
    tail = int(query["tailLines"]) if "tailLines" in query else None
    room = int(query.get("limitBytes", 2**63 - 1))
    since = _earliest_time(query)
    for batch in log.read(tail=tail, follow=query.get("follow") == "true"):
        text = b"".join(
            f"{time:%Y-%m-%dT%H:%M:%S.%f}000Z ".encode() + line if query.get("timestamps") == "true" else line
            for time, line in batch
            if time >= since
        )
        yield text[:room]
        room -= len(text)
        if room <= 0:
            return


def _earliest_time(query: dict[str, str]) -> datetime:
    if "sinceSeconds" in query:
        return datetime.now(UTC) - timedelta(seconds=int(query["sinceSeconds"]))
    return datetime.fromisoformat(query.get("sinceTime", "1970-01-01T00:00:00Z"))
