"""A session in a child process: ssh, or a shell on this machine."""

import os
import select
import subprocess

from job_controller_batch.link.transport import LinkDown


class PipeStream:
    def __init__(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin and process.stdout
        self._input, self._output = process.stdin, process.stdout
        os.set_blocking(self._input.fileno(), False)

    def send(self, data: bytes, timeout: float) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._ready(select.POLLOUT, timeout), rest) :]

    def receive(self, timeout: float) -> bytes:
        return os.read(self._ready(select.POLLIN, timeout), 1 << 20)

    def _ready(self, event: int, timeout: float) -> int:
        file = self._output if event == select.POLLIN else self._input
        if file.closed:
            raise LinkDown("The session was closed.")
        descriptor = file.fileno()
        poll = select.poll()
        poll.register(descriptor, event)
        if not poll.poll(timeout * 1000):
            raise TimeoutError
        if file.closed:
            raise LinkDown("The session was closed.")
        return descriptor
