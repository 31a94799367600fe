"""Runs one command, passes its output on, and leaves none of its processes behind.

The caller becomes a subreaper, so every orphan of the command becomes its child, also after `setsid` or a
double fork. It must have no other children. Without Linux, only the command's process group is reached.
"""

import os
import select
import signal
import time
from contextlib import suppress
from typing import Callable, Dict, Iterable, List, NamedTuple, NoReturn, Optional, Sequence

from job_controller_agent.node import linux
from job_controller_agent.node.processes import IS_LINUX, descendants, recipients

CANNOT_START = "job-controller cannot start it: "
KILL_SECONDS = 60
# In which a `>(gzip >out)` can finish.
_STRAGGLER_SECONDS = 1
_MOST_ERRORS = 1 << 20

Sink = Callable[[bytes], None]


class Stop:
    """Whether SIGTERM or SIGINT has come. One serves the whole process."""

    task_program = ""
    """It starts tasks elsewhere, and would kill them at a SIGTERM."""

    def __init__(self) -> None:
        self.is_set = False
        self.warnings: List[int] = []
        """Other signals that are yet to be passed on."""
        self.listen()
        signal.signal(signal.SIGTERM, self._take)
        signal.signal(signal.SIGINT, self._take)
        signal.signal(signal.SIGCHLD, lambda *_: None)

    def listen(self) -> None:
        """Call it again in a forked child."""
        self._wakeups, writer = os.pipe()
        os.set_blocking(writer, False)
        signal.set_wakeup_fd(writer)

    def wait(self, seconds: float, descriptors: Sequence[int] = ()) -> List[int]:
        """At most until a signal comes or a child ends. Gives the descriptors that can be read."""
        poll = select.poll()
        for descriptor in (self._wakeups, *descriptors):
            poll.register(descriptor, select.POLLIN)
        ready = [descriptor for descriptor, _ in poll.poll(max(seconds, 0) * 1000)]
        if self._wakeups in ready:
            os.read(self._wakeups, 4096)
            ready.remove(self._wakeups)
        return ready

    def sleep(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while not self.is_set and time.monotonic() < end:
            self.wait(end - time.monotonic())

    def has_reached_command(self) -> bool:
        return False

    def stop_tasks(self) -> None:
        """Those of `task_program`."""

    def is_time_to_kill(self, is_grace_over: bool) -> bool:
        return is_grace_over

    def _take(self, number: int, _: object = None) -> None:
        self.is_set = True


class Ending(NamedTuple):
    exit_code: int
    errors: str = ""
    """The command's standard error."""
    peak_kib: int = 0
    """It is sampled, so a short command has none."""
    left_running: Sequence[str] = ()
    """The names of the processes that outlived the command, and were killed."""
    unkillable: Sequence[str] = ()

    @property
    def note(self) -> str:
        names = " ".join(self.left_running[:20])
        cure = "If their work is needed, end the command with `wait`."
        return names and f"The command left processes running, and they were killed: {names}. {cure}"


def exit_code_of(wait_status: int) -> int:
    return 128 + os.WTERMSIG(wait_status) if os.WIFSIGNALED(wait_status) else os.WEXITSTATUS(wait_status)


def spawn(start: Callable[[], NoReturn], streams: Sequence[int]) -> int:
    """Forks a child with its own process group and those three standard streams. `start` must exec."""
    child = os.fork()
    if child:
        with suppress(OSError):
            os.setpgid(child, child)
        return child
    try:
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.setpgid(0, 0)
        for number_of_stream, descriptor in enumerate(streams):
            os.dup2(descriptor, number_of_stream)
        start()
    except Exception as error:
        os.write(2, os.fsencode(f"{CANNOT_START}{error}\n"))
    finally:
        os._exit(127)


def supervise(
    start: Callable[[], NoReturn], stop: Stop, output: Optional[Sink], stdin: int, grace: float = 5
) -> Ending:
    """With no `output`, the command shares ours. After a stop, its processes have `grace` seconds."""
    if IS_LINUX:
        linux.prctl(linux.BECOME_SUBREAPER, 1)
    errors = bytearray()
    # Pipes, since a step's `>/dev/stderr` would open a file anew and empty it.
    sinks: Dict[int, Sink] = {}
    streams = [stdin]
    for sink in (output, lambda data: errors.extend(data[: _MOST_ERRORS - len(errors)])):
        reader, writer = os.pipe() if sink else (-1, os.dup(1))
        streams.append(writer)
        if sink:
            sinks[reader] = sink
    tree = _Tree(spawn(start, streams), stop, sinks)
    for writer in streams[1:]:
        os.close(writer)
    peak_kib = tree.await_command(grace)
    left_running = tree.await_all(0 if stop.is_set else _STRAGGLER_SECONDS)
    unkillable = tree.await_all(KILL_SECONDS, is_killing=True) if left_running else []
    tree.drain()
    exit_code = 128 + signal.SIGKILL if tree.exit_code is None else tree.exit_code
    stragglers = [] if stop.is_set else left_running
    return Ending(exit_code, os.fsdecode(bytes(errors)), peak_kib, stragglers, unkillable)


class _Tree:
    """A command and all that it has started."""

    def __init__(self, command: int, stop: Stop, sinks: Dict[int, Sink]) -> None:
        self._command, self._stop, self._sinks = command, stop, sinks
        self.exit_code: Optional[int] = None

    def await_command(self, grace: float) -> int:
        """Gives the most memory that it was seen to have."""
        peak_kib, pause, due = 0, 1, time.monotonic() + 1
        # It may have started just after the others were signalled.
        is_late = self._stop.is_set
        while self._reap() and self.exit_code is None and not self._stop.is_set:
            self._pump(due - time.monotonic())
            if time.monotonic() >= due:
                peak_kib = max(peak_kib, sum(process.kib for process in descendants().values()))
                pause = min(pause + 1, 9)
                due = time.monotonic() + pause
        if self._stop.is_set:
            if is_late or not self._stop.has_reached_command():
                self._terminate()
            due = time.monotonic() + grace
            # A shell dies at once, while its program may still be saving.
            while self._has_processes() and not self._stop.is_time_to_kill(time.monotonic() >= due):
                self._pump(0.1)
        return peak_kib

    def await_all(self, seconds: float, is_killing: bool = False) -> List[str]:
        """Gives the names of those that are still there."""
        due = time.monotonic() + seconds
        while self._has_processes():
            if is_killing:
                self._signal(signal.SIGKILL)
            if time.monotonic() >= due:
                return [process.name for process in descendants().values()] or ["unnamed"]
            self._pump(0.05)
        return []

    def drain(self) -> None:
        """A process that is not ours may hold a pipe open, and go on writing."""
        for _ in range(64):
            if not self._pump(0):
                break
        for descriptor in self._sinks:
            os.close(descriptor)

    def _pump(self, seconds: float) -> bool:
        ready = self._stop.wait(seconds, list(self._sinks))
        while self._stop.warnings:
            number = self._stop.warnings.pop(0)
            _send(number, recipients(number, self._stop.task_program))
        for descriptor in ready:
            data = os.read(descriptor, 1 << 16)
            if data:
                self._sinks[descriptor](data)
            else:
                del self._sinks[descriptor]
                os.close(descriptor)
        return bool(ready)

    def _has_processes(self) -> bool:
        return self._reap() or (not IS_LINUX and self._signal(0))

    def _terminate(self) -> None:
        found, starter = descendants(), self._stop.task_program
        spared = {pid for pid, process in found.items() if process.serves_image or process.name == starter}
        if spared:
            _send(signal.SIGTERM, found.keys() - spared)
        else:
            self._signal(signal.SIGTERM)
        if any(found[pid].name == starter for pid in spared):
            self._stop.stop_tasks()

    def _reap(self) -> bool:
        """Whether any child is left."""
        while True:
            try:
                child, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if not child:
                return True
            if child == self._command:
                self.exit_code = exit_code_of(status)

    def _signal(self, number: int) -> bool:
        """Each process gets it once. Says whether the command's group is still there."""
        _send(number, [pid for pid, process in descendants().items() if process.group != self._command])
        try:
            os.killpg(self._command, number)
        except OSError:
            return False
        return True


def _send(number: int, pids: Iterable[int]) -> None:
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)
