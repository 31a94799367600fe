"""A step's log as users read it: its output, cut to size, and then the controller's own lines."""

import signal
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from job_controller.core.jobs import Job
from job_controller_agent.files import disks
from job_controller_agent.files.log_writer import PIECE, RESERVE, LogWriter, free_bytes

LOG_LIMIT = 1024 * 1024
PREFIX = "[job-controller] "
LOG_FILES = "log_files"
"""A key of `JobSpec.options`: paths in the workspace that `logs -f` shows beside the output."""


class LogPart(NamedTuple):
    data: bytes
    size: int
    """Of the whole output so far."""


def read_part(path: Path, offset: int, length: int) -> LogPart:
    return LogPart(*disks.read_part(bytes(path), offset, length))


def last_lines(path: Path) -> str:
    """For the report of a failure. Raises OSError."""
    data = read_part(path, -4096, 4096).data
    return "\n".join(data.decode(errors="replace").splitlines()[-20:])


def move_log(source: Path, target: Path) -> None:
    """Into `state_dir`, cut if room is short there. Raises OSError, and then leaves no part of it."""
    if free_bytes(target.parent) >= RESERVE:
        with suppress(OSError):  # as between two disks
            source.replace(target)
            return
    part = target.with_suffix(".part")
    try:
        with source.open("rb") as log, part.open("wb") as copy:
            writer = LogWriter(copy.fileno())
            while piece := log.read(16 * PIECE):
                writer.write(piece)
            writer.finish()
        part.replace(target)
    finally:
        part.unlink(missing_ok=True)
    source.unlink()


def head_and_tail(read: Callable[[int, int], LogPart], limit: int, whole_log: Path) -> str:
    start, size = read(0, limit)
    if size <= limit:
        return _as_text(start)
    half = limit // 2
    tail = read(size - half, half).data
    cut = f"{PREFIX}{size - 2 * half} bytes cut here; the whole log is kept as {whole_log}"
    return f"{_as_text(start[:half])}\n{cut}\n{_as_text(tail)}"


def with_notes(output: str, job: Job) -> str:
    lines = list(job.notes)
    if job.reason:
        lines.append(f"{job.state.status}: {job.reason}")
    if lines and output and not output.endswith("\n"):
        output += "\n"
    return output + "".join(f"{PREFIX}{printable(line)}\n" for line in lines)


def describe_exit(code: int) -> str:
    try:
        killer = signal.Signals(code - 128)
    except ValueError:
        return f"The command ended with exit code {code}."
    return f"The command ended with exit code {code}, which stands for signal {killer.value} ({killer.name})."


def printable(text: str) -> str:
    """File names can hold bytes that are not UTF-8, and PostgreSQL refuses NUL."""
    return text.encode("utf-8", "backslashreplace").decode().replace("\0", "\ufffd")


def _as_text(data: bytes) -> str:
    return printable(data.decode("utf-8", "replace"))
