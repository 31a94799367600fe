"""A run's Snakemake, seen from the run."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from job_controller.engines.snakemake.messages import Task
from job_controller.errors import ControllerError

_LONGEST_LINE = 10_000


class SnakemakeProcess:
    """It ends with all that it has started once the run is gone, however that has ended."""

    def __init__(self, task: Task, folder: Path, on_output: Callable[[str], None]) -> None:
        """`on_output` gets what the Snakefile's code and its local rules print, in another thread."""
        self.requests, their_requests = Pipe()
        their_news, self._news = Pipe(duplex=False)
        descriptors = [their_requests.fileno(), their_news.fileno()]
        try:
            with their_requests, their_news:
                self._process = subprocess.Popen(
                    [sys.executable, "-BPu", "-m", f"{__package__}.child", *map(str, descriptors)],
                    cwd=folder,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=descriptors,
                    start_new_session=True,
                )
        except OSError as error:
            raise ControllerError(f"Cannot start Snakemake: {error}. End some of your processes.") from error
        self._copier = threading.Thread(target=self._copy_output, args=[on_output], daemon=True)
        self._copier.start()
        self.tell(task)

    def tell(self, message: object) -> None:
        with suppress(OSError):  # `messages` then ends too
            self._news.send(message)

    def messages(self) -> Iterator[Any]:
        """Until it ends."""
        with suppress(EOFError, OSError):
            while True:
                yield self.requests.recv()

    def exit_code(self, patience: float | None = None) -> int:
        """Waits for its end, and brings that about once the patience is used up."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        if self._process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        code = self._process.wait()
        self._copier.join(1)  # a program that a hook has left behind may hold the pipe
        return code

    def close(self) -> None:
        self.exit_code(0)
        self._news.close()
        self.requests.close()

    def _copy_output(self, on_output: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(_LONGEST_LINE):
                on_output(line.decode(errors="replace").rstrip("\n"))
