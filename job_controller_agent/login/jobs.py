"""The folders of jobs: making them, and reading what their steps have left."""

import os
import select
from contextlib import suppress
from typing import Iterator, List, Mapping, NamedTuple, Optional, Sequence, Set, Tuple

from job_controller_agent.files import receipts, records
from job_controller_agent.files.disks import (
    has_content,
    read_file,
    read_part,
    refresh,
    refusal_of_room,
    write_file,
)
from job_controller_agent.files.programs import output_of
from job_controller_agent.login.calls import as_text, operation
from job_controller_agent.node.changes import salvage
from job_controller_agent.node.continuing import try_numbers

_HEARTBEAT = 5.0


class WantedEnd(NamedTuple):
    job_folder: str
    first_try: int
    last_try: Optional[int]
    """If that is not known, the last one from `first_try` on is read."""
    output_file: str
    salvage: bool
    """If there is no receipt, make one from what is in the folder."""


class End(NamedTuple):
    try_number: int
    scheduler_output: str
    receipt: bytes


@operation("write the job's files")
def write_files(contents: Mapping[str, bytes], *, makes_folders: bool = True) -> None:
    for folder in set(map(os.path.dirname, contents)) if makes_folders else ():
        os.makedirs(folder, exist_ok=True)
    for path, content in contents.items():
        write_file(path, content)


@operation("list the jobs")
def list_signals(folder: str) -> List[str]:
    with suppress(FileNotFoundError):
        return sorted(os.listdir(folder))
    return []


@operation("list the jobs")
def watch_signals(folder: str) -> Iterator[List[str]]:
    """The names that appear in it, and at least an empty batch every few seconds.

    It looks less often the longer nothing happens. Anything on standard input counts as news.
    """
    known: Set[str] = set()
    quiet, unsaid = 0.0, _HEARTBEAT
    while True:
        listing = list_signals(folder)
        new, known = [name for name in listing if name not in known], set(listing)
        if new or unsaid >= _HEARTBEAT:
            yield new
            quiet, unsaid = 0 if new else quiet, 0
        pause = min(0.02 + len(listing) / 5000 + quiet / 40, 2)
        quiet, unsaid = quiet + pause, unsaid + pause
        if select.select([0], [], [], pause)[0]:
            if not os.read(0, 4096):
                return
            quiet = 0


@operation("read the receipts")
def read_ends(wanted: Sequence[WantedEnd], complaints: Optional[Tuple[str, str]] = None) -> List[End]:
    """`complaints` is `Scheduler.node_complaints`."""
    ends = []
    for end in wanted:
        job = end.job_folder
        number = latest_try(job, end.first_try if end.last_try is None else end.last_try)
        # A carried job that is evicted as it ends starts again, and the next try may replace its results.
        if end.last_try is not None and (_has_receipt(job, end.last_try) or not _has_receipt(job, number)):
            number = end.last_try
        output = read_tail(end.output_file)
        if complaints:
            events = read_file(end.output_file + complaints[0]).splitlines()
            output += b"".join([line[1:1000] for line in events if complaints[1].encode() in line][-1:])
        ends.append(End(number, as_text(output).strip(), _receipt(job, number, may_salvage=end.salvage)))
    return ends


@operation("list the earlier tries")
def read_earlier_tries(job_folder: str, first: int, end: int) -> List[End]:
    """Those from `first` up to `end`. One that was killed gets a receipt made from its folder."""
    refresh(job_folder)
    numbers = (number for number in try_numbers(job_folder) if first <= number < end)
    return [End(number, "", _receipt(job_folder, number, may_salvage=True)) for number in numbers]


@operation("read the log")
def read_log(job_folder: str, first_try: int, offset: int, length: int) -> Tuple[bytes, int]:
    """That part of it, and its size."""
    return read_part(f"{job_folder}/try-{latest_try(job_folder, first_try)}/log", offset, length)


def read_tail(path: str) -> bytes:
    with suppress(OSError):
        return read_part(path, -4000, 4000)[0]
    return b""


def latest_try(job: str, first: int) -> int:
    return max([first, *try_numbers(job)])


def _has_receipt(job: str, number: int) -> bool:
    return os.path.isfile(f"{job}/try-{number}/receipt")


def _receipt(job: str, number: int, *, may_salvage: bool) -> bytes:
    name = f"try-{number}/receipt"
    if _has_receipt(job, number):
        return read_file(f"{job}/{name}")
    if has_content(f"{job}/results.tar"):
        # The scheduler has carried them here, and no controller has unpacked them.
        with suppress(OSError):
            return output_of("tar", "-xOf", "results.tar", "--occurrence", name, cwd=job)
        return b""
    return receipts.encode(_salvaged(job, f"{job}/try-{number}")) if may_salvage else b""


def _salvaged(job: str, try_folder: str) -> Iterator[bytes]:
    yield b"salvaged=yes"
    try:
        write_file(f"{job}/room", bytes(8192))
    except FileNotFoundError:
        yield records.field("note", f"The job's folder {job} has gone.")
    except OSError as error:
        yield records.field("note", f"Nothing can be written in {job}: {error.strerror}")
        if refusal_of_room(job):
            yield b"full=remote_root"
    if has_content(f"{try_folder}/log"):
        yield b"log=yes"
    try:
        yield from salvage(try_folder)
    except OSError:
        yield b"problem=its files cannot be listed"
