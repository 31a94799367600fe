"""scripts/login/jobs.sh: making, reading and removing the folders of jobs."""

import os
import uuid
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from job_controller.backend import LogPart
from job_controller_batch.layout import Layout
from job_controller_batch.link.shell import Session, Shell

Fate = Literal["trash", "expire", "keep"]

_SWEEP_SECONDS = 3600
_MEASURING_SECONDS = 20


class WantedEnd(NamedTuple):
    job_folder: str
    first_try: int
    last_try: int | None
    """If that is not known, the last one from `first_try` on is read."""
    output_file: str
    salvage: bool
    """If there is no receipt, make one from what is in the folder."""


class End(NamedTuple):
    try_number: int
    scheduler_output: str
    receipt: bytes


class Swept(NamedTuple):
    has_left_some: bool
    seconds_until_due: list[int]
    """For each folder that is still kept."""


class Usage(NamedTuple):
    size: int
    path: str


class RoomTaken(NamedTuple):
    """Each list has the largest first."""

    folders: list[Usage]
    files: list[Usage]


def write_files(shell: Shell, folders: Sequence[str], contents: Mapping[str, bytes]) -> None:
    """Makes the folders first. At least one is needed."""
    data = b"".join(
        os.fsencode(path) + b"\0" + content.replace(b"\\", b"\\\\").replace(b"\0", b"\\0000") + b"\0"
        for path, content in contents.items()
    )
    shell.call("write the job's files", "write_files", len(data), *folders, data=data)


def watch_signals(session: Session, layout: Layout) -> None:
    """From now on, the session prints the name of each new signal, and an empty line after each batch."""
    session.request("watch_signals", [layout.signals])


def list_signals(shell: Shell, layout: Layout) -> list[str]:
    return shell.call("list the jobs", "list_signals", layout.signals).decode(errors="replace").splitlines()


def read_ends(shell: Shell, wanted: Sequence[WantedEnd], command_timeout: float) -> list[End]:
    boundary = uuid.uuid4().hex
    arguments = []
    for end in wanted:
        number = f">={end.first_try}" if end.last_try is None else str(end.last_try)
        arguments += [end.job_folder, number, end.output_file, "yes" if end.salvage else ""]
    # Salvaging reads all that the step wrote.
    timeout = 30 * command_timeout if any(end.salvage for end in wanted) else None
    answer = shell.call("read the receipts", "read_ends", boundary, *arguments, timeout=timeout)
    parts = iter(answer.split(boundary.encode()))
    return [
        End(int(number) if number.isdigit() else 0, output.decode(errors="replace").strip(), receipt)
        for number, output, receipt in zip(parts, parts, parts, strict=False)
    ]


def read_log(shell: Shell, job_folder: str, first_try: int, offset: int, length: int) -> LogPart:
    answer = shell.call("read the log", "read_log", job_folder, first_try, offset, length)
    size, _, data = answer.partition(b"\n")
    return LogPart(data[: max(0, int(size) - offset)], int(size))


def release_jobs(
    shell: Shell, layout: Layout, fates: Iterable[tuple[Fate, str]], keep_seconds: float
) -> bool:
    """Takes a fate for each folder. One that is to expire is kept for `keep_seconds`.

    Returns True if there was no room to keep it.
    """
    places = (layout.trash, layout.expiring, str(round(keep_seconds)), layout.signals)
    answer = shell.call("clean up", "release_jobs", *places, *(word for pair in fates for word in pair))
    return b"full" in answer.split()


def sweep(shell: Shell, layout: Layout) -> Swept:
    folders = (layout.trash, layout.expiring, layout.workspaces)
    words = shell.call("empty the trash", "sweep", *folders, timeout=_SWEEP_SECONDS).split()
    return Swept(b"left" in words, [int(word) for word in words if word.isdigit()])


def make_room(shell: Shell, layout: Layout) -> None:
    folders = (layout.trash, layout.expiring, layout.workspaces)
    shell.call("make room", "make_room", *folders, timeout=_SWEEP_SECONDS)


def measure_room(shell: Shell, layout: Layout) -> RoomTaken:
    arguments = (layout.root, layout.workspaces, _MEASURING_SECONDS)
    answer = shell.call("measure remote_root", "measure_room", *arguments, timeout=3 * _MEASURING_SECONDS)
    folders, _, files = (b"\0" + answer).partition(b"\0\0")
    return RoomTaken(_usages(folders), _usages(files))


def _usages(records: bytes) -> list[Usage]:
    pairs = (record.decode(errors="replace").partition("\t") for record in records.split(b"\0"))
    return sorted((Usage(int(kib) << 10, path) for kib, _, path in pairs if kib.isdecimal()), reverse=True)
