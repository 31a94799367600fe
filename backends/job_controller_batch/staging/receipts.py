"""Reads the receipt that the agent leaves. It comes from the cluster, so nothing in it is taken on trust."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from job_controller.staging import (
    BOOKKEEPING,
    FILE,
    FOLDER,
    LINK,
    BadManifest,
    Base,
    Manifest,
    Written,
    is_within,
)
from job_controller_agent.files import receipts
from job_controller_agent.files.reads import ObservedReads, decode_reads

_BASE = re.compile(rb"([0-9]{1,19}) ([0-9a-f]{64}) (.+)", re.DOTALL)
_DISKS = ("node_scratch", "remote_root")
SECOND = 10**9
_TIME = re.compile(rb"(-?[0-9]{1,19})(?:[.,]([0-9]+))?")


def parse_time(printed: bytes) -> int | None:
    """Nanoseconds. Before 1970 too, the fraction counts forward."""
    found = _TIME.fullmatch(printed)
    return int(found[1]) * SECOND + int((found[2] or b"")[:9].ljust(9, b"0")) if found else None


class Status(NamedTuple):
    """What a receipt says of a path, and its manifest does not. Times are read only where they matter."""

    special_bits: int
    mtime: bytes
    ctime: bytes
    inode: bytes


@dataclass(frozen=True)
class Receipt:
    manifest: Manifest = field(default_factory=Manifest)
    statuses: Mapping[bytes, Status] = field(default_factory=dict)
    began_ns: int | None = None
    """By the node's clock."""
    stamp_ns: int | None = None
    """The mtime of the mirror's folders."""
    exit_code: int | None = None
    problem: str = ""
    """Why the agent could not run the step or store its results."""
    isolation: str = ""
    node: str = ""
    run_seconds: float | None = None
    view_seconds: float | None = None
    cpu_seconds: float | None = None
    peak_memory: int | None = None
    """In bytes. It is sampled, so a short step has none."""
    interrupted: bool = False
    preempted: bool | None = False
    """None if it may have been, and the scheduler did not answer."""
    earlier_tries: int = 0
    stalled: bool = False
    """The files of `continue_from` are as the try found them."""
    lacks_secrets: bool = False
    """The scheduler started the job again after an earlier try had removed them, so it ran nothing."""
    out_of_memory: bool = False
    out_of_time: int | None = None
    """Its own limit in seconds, if the agent has stopped it for that."""
    idle_before: float | None = None
    """Seconds that its allocation had been without a step."""
    full_disks: tuple[str, ...] = ()
    """Those of `node_scratch` and `remote_root` that were full when the step ended."""
    salvaged: bool = False
    """The agent left none, and this one was made from the job's folder."""
    has_log: bool = False
    has_holes: bool = False
    """One of its large files is sparse."""
    is_seeded: bool = False
    """Its out/ also holds inputs, which are not to be fetched."""
    notes: tuple[str, ...] = ()
    bases: dict[bytes, Base] = field(default_factory=dict)
    """What the step found in the files of the `append` setting."""
    reads: ObservedReads | None = None
    image: str = ""
    """The path, size and mtime of the one that ran."""
    holding_path: tuple[bytes, ...] = ()
    """Results that name the other path at which the step found the workspace."""
    late: tuple[bytes, ...] = ()
    """Inputs that did not reach the node."""
    skipped: tuple[bytes, ...] = ()
    """Sockets, FIFOs, and what the step put in our bookkeeping folder."""


def parse_receipt(data: bytes) -> Receipt:
    """Raises IncompleteReceipt, or BadManifest for one that will never be usable."""
    try:
        contents = receipts.decode(data)
    except ValueError as error:
        raise BadManifest(str(error)) from None
    written, statuses, skipped, fields = {}, {}, [], contents.fields
    for path, (letter, mode, size, *times_and_inode) in contents.entries.items():
        kind, bits = letter.decode("latin-1"), int(mode, 8)
        if kind not in (FILE, FOLDER, LINK) or is_within(path, BOOKKEEPING):
            skipped.append(path)
        elif path:
            length = None if size == b"-" else int(size)
            written[path] = Written(kind, bits & 0o777, length, contents.checksums.get(path))
            statuses[path] = Status(bits & 0o7000, *times_and_inode)

    def number(name: bytes, digits: int = 15) -> int | None:
        return int(text(name)) if re.fullmatch(f"[0-9]{{1,{digits}}}", text(name)) else None

    def seconds(name: bytes) -> float | None:
        return None if (milliseconds := number(name)) is None else milliseconds / 1000

    def text(name: bytes) -> str:
        return fields.get(name, [b""])[-1].decode(errors="replace")[:4000]

    # What a socket or FIFO has replaced is gone.
    deleted = {path for path in (*contents.deleted, *skipped) if path and not is_within(path, BOOKKEEPING)}
    times = [text(name).replace(",", ".") for name in (b"began", b"ended")]
    timed = all(re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", time) for time in times)
    return Receipt(
        cpu_seconds=receipts.cpu_seconds(text(b"times")),
        peak_memory=(kib := number(b"peak_kib")) and kib << 10,
        manifest=Manifest(written, deleted),
        statuses=statuses,
        began_ns=parse_time(text(b"began").encode()),
        stamp_ns=parse_time(text(b"stamp").encode()),
        exit_code=number(b"exit_code", 3),
        problem=text(b"problem"),
        isolation=text(b"isolation"),
        node=text(b"node"),
        run_seconds=round(float(times[1]) - float(times[0]), 3) if timed else None,
        interrupted=bool(text(b"interrupted")),
        preempted=None if text(b"preempted") == "unknown" else bool(text(b"preempted")),
        earlier_tries=number(b"earlier_tries") or 0,
        stalled=bool(text(b"stalled")),
        out_of_time=number(b"out_of_time"),
        idle_before=seconds(b"idle_ms"),
        view_seconds=seconds(b"view_ms"),
        lacks_secrets=bool(text(b"lacks_secrets")),
        out_of_memory=bool(text(b"out_of_memory")),
        full_disks=tuple(name for name in _DISKS if name.encode() in fields.get(b"full", [])),
        salvaged=bool(text(b"salvaged")),
        has_holes=bool(text(b"sparse")),
        is_seeded=bool(text(b"seeded")),
        has_log=bool(text(b"log")),
        notes=tuple(note.decode(errors="replace")[:4000] for note in fields.get(b"note", [])[:100]),
        bases={
            base[3]: Base(int(base[1]), base[2].decode())
            for base in map(_BASE.fullmatch, fields.get(b"base", []))
            if base
        },
        reads=decode_reads(fields),
        image=text(b"image"),
        holding_path=tuple(path[2:] for path in fields.get(b"holds_path", [])),
        late=tuple(path.removeprefix(b"./") or b"." for path in fields.get(b"late", [])),
        skipped=tuple(skipped),
    )
