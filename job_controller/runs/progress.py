"""What a run tells its user of steps and transfers: a live table on a terminal, plain lines in a pipe."""

import os
import re
import sys
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from rich.console import Console
from rich.live import Live
from rich.table import Table
from rich.text import Text

from job_controller.core.jobs import Job
from job_controller.core.logs import printable
from job_controller.core.states import State
from job_controller.engines.interface import WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.reuse.names import is_litter
from job_controller.watching.wording import counted, size
from job_controller.workspace.paths import ancestors, show
from job_controller.workspace.scan import Entry
from job_controller_agent.files.wording import first_few

COLOURS = {"queued": "yellow", "running": "cyan", "finished": "green", "failed": "red", "stopped": "red"}
_NUMBER = re.compile(r"[\d.]+(?: ?[kKMGT]?i?B)?")
_SECONDS_BETWEEN_FIGURES = 10
_REASONS_SHOWN = 3
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NAMED = 20
_TRANSFERS = ("Sending the workspace: ", "Fetching the results")


def harmless(text: str) -> str:
    """Names and logs must not steer the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], printable(text).replace("\r\n", "\n"))


def write_line(stream: TextIO, text: str) -> None:
    """A closed pipe or a narrow locale is no reason to abandon running jobs."""
    encoding = stream.encoding or "utf-8"
    with suppress(OSError):
        stream.write(harmless(text).encode(encoding, "backslashreplace").decode(encoding) + "\n")
        stream.flush()


class News:
    """A text is news once. One that differs only in its figures, as a transfer's does, is now and then."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, float]] = {}

    def is_new(self, text: str) -> bool:
        kind, now = _NUMBER.sub("", text), time.monotonic()
        last = self._said.get(kind)
        if last and (text == last[0] or now - last[1] < _SECONDS_BETWEEN_FIGURES):
            return False
        self._said[kind] = text, now
        return True


class Progress:
    """Warnings and steps' notes go to standard error, each once."""

    def __init__(self, stream: TextIO, *, plain: bool = False) -> None:
        """`plain` gives lines on a terminal too."""
        self._stream = stream
        self._plain = plain
        self.copy: Callable[[str], None] = lambda text: None
        """Gets every line that a pipe would, also while a terminal shows the table."""
        self._live: Live | None = None
        self._stages: dict[str, dict[str, Job]] = {}
        self._warned: set[str] = set()
        self._reasons: dict[str, News] = defaultdict(News)

    def say(self, text: str) -> None:
        self._write(self._stream, text, "")

    def complain(self, text: str) -> None:
        self._write(sys.stderr, text, "")

    def warn(self, text: str) -> None:
        self._once("Warning: ", text)

    def confirm(self, question: str, refusal: str) -> None:
        """Only a terminal is asked. A script has been told, and goes on."""
        if sys.stdin and sys.stdin.isatty() and sys.stderr.isatty():
            print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
            if sys.stdin.readline().strip().lower() not in ("y", "yes"):
                raise ControllerError(refusal)

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._stages = {}
        console = Console(file=self._stream, force_terminal=self._stream.isatty(), highlight=False)
        if self._plain or not console.is_terminal or console.is_dumb_terminal:
            yield
            return
        self._live = Live(
            console=console,
            get_renderable=lambda: self._table(console.height - 4),
            redirect_stdout=False,
            redirect_stderr=False,
        )
        try:
            with self._live:
                yield
        finally:
            self._live = None

    def show(self, step: WorkflowStep, job: Job) -> None:
        jobs = self._stages.setdefault(step.stage, {})
        before, jobs[step.key] = jobs.get(step.key), job
        is_news = before is None or before.status != job.status
        if job.reason and not job.state.is_final and self._reasons[step.stage].is_new(job.reason):
            is_news = True
        if is_news:
            reason = f": {job.reason}" if job.reason else ""
            tell = self.say if self._live is None or job.state is State.FAILED else self.copy
            tell(f"{step.label}: {job.status} on {job.spec.backend}{reason}")
        for note in job.notes:
            self._once(f"Note from {step.label}: ", note)

    def _once(self, prefix: str, text: str) -> None:
        if text not in self._warned:
            self._warned.add(text)
            self._write(sys.stderr, prefix + text, "yellow")

    def _write(self, stream: TextIO, text: str, style: str) -> None:
        self.copy(text)
        if self._live and stream.isatty():
            self._live.console.print(Text(harmless(text), style), soft_wrap=True)
        else:
            write_line(stream, text)

    def _table(self, height: int) -> Table:
        """Called from the display's own thread, so it works on copies."""
        stages = [(name, list(jobs.values())) for name, jobs in list(self._stages.items())]
        done = [name for name, jobs in stages if all(job.state is State.FINISHED for job in jobs)]
        hidden = set(done[: max(0, len(stages) - height)])
        table = Table(box=None, pad_edge=False, caption_justify="left")
        table.add_column("stage", overflow="fold")
        for status in COLOURS:
            table.add_column(status, justify="right", min_width=len(status))
        table.add_column("", overflow="fold")
        for name, jobs in stages:
            if name not in hidden:
                counts = Counter(job.status for job in jobs)
                table.add_row(
                    Text(harmless(name)),
                    *(Text(str(counts[status] or ""), style) for status, style in COLOURS.items()),
                    Text(harmless("\n".join(_main_reasons(jobs))), "dim"),
                )
        if hidden:
            table.caption = f"and {len(hidden)} finished stages"
        return table


def _main_reasons(jobs: list[Job]) -> list[str]:
    """Several, so that a long queue does not hide a transfer."""
    reasons = Counter(job.reason for job in jobs if job.reason and not job.state.is_final)
    kinds: dict[str, str] = {}
    for reason, _ in reasons.most_common():
        kinds.setdefault(_NUMBER.sub("", reason), reason)
    return list(kinds.values())[:_REASONS_SHOWN]


def show_at_home(paths: Sequence[bytes]) -> str:
    """Those that matter most come first."""
    ordered = sorted(paths, key=lambda path: (is_litter(os.fsdecode(path)), path[:-1].count(b"/"), path))
    return first_few(ordered, _NAMED, show)


class UploadNotice:
    """One line before the first upload, and another when something goes that was said to stay."""

    def __init__(self, say: Callable[[str], None], left_out: Sequence[bytes] = ()) -> None:
        """`left_out` is what `run` has not copied into the workspace."""
        self._say = say
        self._left_out = left_out
        self._said: set[bytes] | None = None

    def __call__(self, files: Mapping[bytes, Entry], at_home: Sequence[bytes]) -> None:
        if self._said is not None and all(self._said.isdisjoint((path, *ancestors(path))) for path in files):
            return
        self._said = {path.rstrip(b"/") for path in at_home}
        stays = show_at_home([*{*at_home, *self._left_out}])
        total = size(sum(entry.size for entry in files.values()))
        self._say(
            f"Sending {counted(len(files), 'file')}, {total}, to the cluster. "
            + (f"Staying at home: {stays}" if stays else "Nothing stays at home.")
        )


class TransferLine:
    """Keeps a transfer's figures on one line of a terminal, for a program that shows no table of steps."""

    def __init__(self) -> None:
        self._shown: str | None = None
        """The id of the job whose transfer it is."""
        self._lock = threading.Lock()

    def __call__(self, changed: Sequence[Job]) -> None:
        if not (sys.stderr and sys.stderr.isatty()):
            return
        with self._lock:
            moving = next((job for job in changed if job.reason.startswith(_TRANSFERS)), None)
            if moving or any(job.id == self._shown for job in changed):
                self._shown = moving.id if moving else None
                line = harmless(moving.reason) if moving else ""
                print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
