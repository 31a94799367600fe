"""A TCP relay on loopback that counts bytes, and can slow, cut, refuse or silence the link."""

import contextlib
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterator
from typing import Literal

from lab import machine

Direction = Literal["up", "down"]

CHUNK_BYTES = 256 * 1024
CHUNKS_IN_FLIGHT = 1024


def _in_background(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name="lab-relay", daemon=True)
    thread.start()
    return thread


def _shut(sock: socket.socket, how: int = socket.SHUT_RDWR) -> None:
    with contextlib.suppress(OSError):
        sock.shutdown(how)


class _Link:
    """One client's connection, and the relay's own to the server."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client = client
        self.server = server
        self.dropped = threading.Event()
        for sock in (client, server):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def drop(self) -> None:
        self.dropped.set()
        _shut(self.client)
        _shut(self.server)


class Relay:
    """Up is from the client to the server. `delay` and `rate` apply to each direction."""

    def __init__(self, server_port: int) -> None:
        self.port = machine.free_port()
        self.delay = 0.0
        self.rate: float | None = None
        self.connections = 0
        self._server_port = server_port
        self._lock = threading.Lock()
        self._links: set[_Link] = set()
        self._bytes = {"up": 0, "down": 0}
        self._bytes_until_cut: dict[Direction, int] = {}
        self._busy_until = {"up": 0.0, "down": 0.0}
        self._forwarding = threading.Event()
        self._forwarding.set()
        self._listener: socket.socket | None = None
        self._listen()

    @property
    def bytes_up(self) -> int:
        return self._bytes["up"]

    @property
    def bytes_down(self) -> int:
        return self._bytes["down"]

    def reset_counts(self) -> None:
        with self._lock:
            self._bytes = {"up": 0, "down": 0}
            self.connections = 0

    def cut(self) -> None:
        """Drops every open connection. New ones are accepted as before."""
        with self._lock:
            for link in self._links:
                link.drop()

    def cut_after(self, n_bytes: int, direction: Direction) -> None:
        """Cuts once, when `n_bytes` more have passed in that direction over all connections."""
        if direction not in self._bytes:
            raise ValueError(f"the direction is 'up' or 'down', not {direction!r}")
        with self._lock:
            self._bytes_until_cut[direction] = n_bytes

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        self.close()
        try:
            yield
        finally:
            self._listen()

    @contextlib.contextmanager
    def silenced(self) -> Iterator[None]:
        """Holds back everything, on new connections too, and delivers it afterwards."""
        self._forwarding.clear()
        try:
            yield
        finally:
            self._forwarding.set()

    def clear_faults(self) -> None:
        self.delay = 0.0
        self.rate = None
        with self._lock:
            self._bytes_until_cut.clear()
            self._busy_until = {"up": 0.0, "down": 0.0}
        self._forwarding.set()
        self._listen()

    def close(self) -> None:
        if self._listener is not None:
            # Closing alone would not wake the thread that waits in accept().
            _shut(self._listener)
            self._acceptor.join()
            self._listener.close()
            self._listener = None
        self.cut()

    def _listen(self) -> None:
        if self._listener is None:
            self._listener = socket.create_server(("127.0.0.1", self.port), backlog=256)
            self._acceptor = _in_background(self._accept, self._listener)

    def _accept(self, listener: socket.socket) -> None:
        while True:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            try:
                link = _Link(client, socket.create_connection(("127.0.0.1", self._server_port)))
            except OSError:
                client.close()
                continue
            with self._lock:
                self.connections += 1
                self._links.add(link)
            _in_background(self._serve, link)

    def _serve(self, link: _Link) -> None:
        with link.client, link.server:
            upward = _in_background(self._carry, link, link.client, link.server, "up")
            self._carry(link, link.server, link.client, "down")
            upward.join()
            with self._lock:
                self._links.remove(link)

    def _carry(self, link: _Link, source: socket.socket, sink: socket.socket, direction: Direction) -> None:
        # Reading goes on while earlier chunks wait out the delay, so a delay costs no bandwidth.
        in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(CHUNKS_IN_FLIGHT)
        _in_background(self._read, source, in_flight)
        while True:
            due, chunk = in_flight.get()
            if not link.dropped.is_set():
                self._hold(link, max(due, self._reserve_bandwidth(len(chunk), direction)))
            if not chunk:
                _shut(sink, socket.SHUT_WR)
                return
            if not link.dropped.is_set():
                self._send(link, sink, chunk, direction)

    def _read(self, source: socket.socket, in_flight: queue.Queue[tuple[float, bytes]]) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(self._chunk_size()):
                in_flight.put((time.monotonic() + self.delay, chunk))
        in_flight.put((time.monotonic() + self.delay, b""))

    def _chunk_size(self) -> int:
        # Under a rate limit, small chunks keep the flow even.
        return min(CHUNK_BYTES, int(rate / 20) + 1) if (rate := self.rate) else CHUNK_BYTES

    def _reserve_bandwidth(self, size: int, direction: Direction) -> float:
        """The time at which `size` more bytes have passed the link that all connections share."""
        if not (rate := self.rate):
            return 0.0
        with self._lock:
            self._busy_until[direction] = max(self._busy_until[direction], time.monotonic()) + size / rate
            return self._busy_until[direction]

    def _hold(self, link: _Link, until: float) -> None:
        if (remaining := until - time.monotonic()) > 0:
            link.dropped.wait(remaining)
        while not link.dropped.is_set() and not self._forwarding.wait(0.1):
            pass

    def _send(self, link: _Link, sink: socket.socket, chunk: bytes, direction: Direction) -> None:
        with self._lock:
            allowed = self._bytes_until_cut.pop(direction, None)
            must_cut = allowed is not None and allowed <= len(chunk)
            if must_cut:
                chunk = chunk[:allowed]
            elif allowed is not None:
                self._bytes_until_cut[direction] = allowed - len(chunk)
            self._bytes[direction] += len(chunk)
        try:
            sink.sendall(chunk)
        except OSError:
            link.drop()
        if must_cut:
            self.cut()
