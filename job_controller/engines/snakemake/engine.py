"""A run's Snakemake, seen from the run: its process, and what the two tell each other.

Snakemake has a process of its own, since it changes the working directory and runs the user's code.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing import Pipe
from pathlib import Path
from queue import SimpleQueue
from typing import Any, NamedTuple

from job_controller.config.file import Config
from job_controller.core.jobs import Job
from job_controller.engines.interface import Bring, Engine, StopJobs, WorkflowStep
from job_controller.engines.snakemake import OWN_FOLDER
from job_controller.engines.snakemake.earlier_jobs import EarlierJob
from job_controller.errors import ControllerError, os_errors_as

_LONGEST_LINE = 10_000
_SECONDS_TO_WIND_UP = 10
_ERRORS_SHOWN = 5


@dataclass(frozen=True, kw_only=True)
class SnakemakeCall:
    """The first message to Snakemake."""

    options: Sequence[str]
    targets: Sequence[str]
    config_files: Sequence[str]
    config: Mapping[str, Any] = field(default_factory=dict)
    shared: Mapping[str, Any]
    backends: tuple[Config, str] | None = field(default=None, repr=False)
    only_plans: bool = False
    rerun: Sequence[str] = ()
    earlier: Sequence[EarlierJob] = ()


class Ended(NamedTuple):
    """To Snakemake."""

    key: str
    failure: str
    only_clashed: bool = False


class WindUp(NamedTuple):
    """To Snakemake: no further step will run."""


class Stop(NamedTuple):
    """From Snakemake, which waits for an answer on the same connection."""

    job_ids: Sequence[str]


class Remark(NamedTuple):
    text: str
    is_error: bool = False


@dataclass
class PlannedSteps:
    """The answer to a call that only plans."""

    steps: list[WorkflowStep] = field(default_factory=list)
    later: list[str] = field(default_factory=list)
    reasons: dict[str, str] = field(default_factory=dict)
    """By label, with the jobs that run on this machine."""


class SnakemakeProcess:
    """It ends with all that it has started once the run is gone, however that has ended."""

    def __init__(self, call: SnakemakeCall, folder: Path, on_output: Callable[[str], None]) -> None:
        """`on_output` gets what the Snakefile's code and its local rules print, in another thread."""
        self.requests, their_requests = Pipe()
        their_news, self._news = Pipe(duplex=False)
        descriptors = [their_requests.fileno(), their_news.fileno()]
        with (
            os_errors_as("Cannot start Snakemake", "End some of your processes."),
            their_requests,
            their_news,
        ):
            self._process = subprocess.Popen(
                [sys.executable, "-BPu", "-m", str(__package__), *map(str, descriptors)],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=descriptors,
                start_new_session=True,
            )
        self._copier = threading.Thread(target=self._copy_output, args=[on_output], daemon=True)
        self._copier.start()
        self.tell(call)

    def tell(self, message: object) -> None:
        with suppress(OSError):  # `messages` then ends too
            self._news.send(message)

    def messages(self) -> Iterator[Any]:
        """Until it ends. Steps to submit come as a list."""
        with suppress(EOFError, OSError):
            while True:
                yield self.requests.recv()

    def exit_code(self, patience: float | None = None) -> int:
        """Waits for its end, and brings that about once the patience is used up."""
        try:
            self._process.wait(patience)
        except subprocess.TimeoutExpired:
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


def describe_errors(errors: Sequence[str], exit_code: int) -> str:
    distinct = list(dict.fromkeys(errors))
    if not distinct:
        return f"Snakemake ended with the exit code {exit_code}, and gave no reason. Check what it printed."
    more = [f"And {len(distinct) - _ERRORS_SHOWN} more errors."] if distinct[_ERRORS_SHOWN:] else []
    return "\n".join(["Snakemake says:", *distinct[:_ERRORS_SHOWN], *more])


class SnakemakeEngine(Engine):
    def __init__(
        self, call: SnakemakeCall, workspace: Path, stop: StopJobs, say: Callable[[str], None]
    ) -> None:
        self._call, self._workspace = call, workspace
        self._stop, self._say = stop, say
        self._process: SnakemakeProcess | None = None
        self._inbox: SimpleQueue[list[WorkflowStep] | int] = SimpleQueue()
        """Its exit code comes last."""
        self._errors: list[str] = []
        self._given: set[str] = set()
        self._failed: set[str] = set()
        self._has_ended = False

    def drive(self, wake: Callable[[], None], bring: Bring, *, keep_going: bool) -> None:
        call = replace(self._call, options=["--keep-going"] * keep_going + [*self._call.options])
        self._process = SnakemakeProcess(call, self._workspace, self._say)
        self._listener = threading.Thread(target=self._listen, args=[self._process, wake], daemon=True)
        self._listener.start()

    def ready(self) -> Sequence[WorkflowStep]:
        steps: list[WorkflowStep] = []
        while not self._inbox.empty():
            if isinstance(message := self._inbox.get(), list):
                steps += message
                continue
            self._has_ended = True
            # The run describes the steps that failed.
            if message and (self._errors or self._given or not self._failed):
                log = f"Its log is in {self._workspace / OWN_FOLDER / 'log'}"
                raise ControllerError(f"{describe_errors(self._errors, message)}\n{log}")
        self._given.update(step.key for step in steps)
        return steps

    def is_busy(self) -> bool:
        return not self._has_ended

    def finished(self, step: WorkflowStep, published: Any = None) -> None:
        self._failed.discard(step.key)
        self._tell_end(Ended(step.key, ""))

    def failed(self, step: WorkflowStep, job: Job) -> bool:
        self._failed.add(step.key)
        failure = f"The step {step.label} {job.state.status} on {job.spec.backend}: {job.reason}"
        self._tell_end(Ended(step.key, failure, job.progress.only_clashed))
        return True

    def close(self) -> None:
        """Where jobs may still run, Snakemake is killed, so that its marks stay for the next run to find."""
        if self._process is None:
            return
        if not self._given:
            self._process.tell(WindUp())
        self._process.exit_code(0 if self._given else _SECONDS_TO_WIND_UP)
        self._listener.join(_SECONDS_TO_WIND_UP)
        self._process.close()

    def _tell_end(self, ended: Ended) -> None:
        assert self._process
        self._given.remove(ended.key)
        self._process.tell(ended)

    def _listen(self, process: SnakemakeProcess, wake: Callable[[], None]) -> None:
        try:
            for message in process.messages():
                if isinstance(message, Stop):
                    self._stop(message.job_ids)
                    with suppress(OSError):
                        process.requests.send(None)
                elif isinstance(message, Remark):
                    (self._errors.append if message.is_error else self._say)(message.text)
                else:
                    self._inbox.put(message)
                    wake()
        except ControllerError as error:
            self._errors.append(str(error))
        finally:
            self._inbox.put(process.exit_code(_SECONDS_TO_WIND_UP))
            wake()
