"""Notes for a step's log on what a shared disk would have kept, and staging does not. No I/O."""

import stat
from collections import defaultdict
from collections.abc import Collection, Mapping

from job_controller.staging import FILE, FOLDER, Entry, show_some, staged_mode
from job_controller_batch.staging.receipts import SECOND, Receipt, parse_time


def notes_on_inputs(entries: Mapping[bytes, Entry]) -> list[str]:
    closed = [path for path, entry in entries.items() if staged_mode(entry.kind, entry.mode) != entry.mode]
    return _note("The step sees these as readable by their owner, and they stay so if it writes them", closed)


def notes_on_results(
    receipt: Receipt, linked_inputs: Collection[bytes], *, hands_group_down: bool
) -> list[str]:
    """`linked_inputs` are the written paths that have other names on the workspace's disk."""
    inherited = stat.S_ISGID if hands_group_down else 0
    special = [
        path
        for path, status in receipt.statuses.items()
        if status.special_bits & ~(inherited if receipt.manifest.written[path].kind == FOLDER else 0)
    ]
    linked, dated = {*hard_links(receipt), *linked_inputs}, _dated(receipt)
    return [
        *_note("Hard links are not carried, so each of these is now a file of its own", linked),
        *_note("Set-id and sticky bits are not carried, so these have none", special),
        *_note("The mtimes of folders are not carried, so these lose the ones that the step set", dated),
    ]


def hard_links(receipt: Receipt) -> set[bytes]:
    """The step's files that have several names."""
    names = defaultdict(list)
    for path, written in receipt.manifest.written.items():
        status = receipt.statuses[path]
        if written.kind == FILE and status.inode.isdigit():
            # An inode number alone may be that of a file on another disk.
            names[status.inode, status.mtime, written.sha256].append(path)
    return {path for paths in names.values() if len(paths) > 1 for path in paths}


def _dated(receipt: Receipt) -> list[bytes]:
    """Folders with an mtime that no work in them can have left: older than the mirror, or yet to come."""
    found = []
    for path, written in receipt.manifest.written.items():
        if written.kind == FOLDER and receipt.stamp_ns is not None:
            mtime, ctime = parse_time(receipt.statuses[path].mtime), parse_time(receipt.statuses[path].ctime)
            if mtime is not None and ctime is not None and not receipt.stamp_ns <= mtime <= ctime + SECOND:
                found.append(path)
    return found


def _note(remark: str, paths: Collection[bytes]) -> list[str]:
    return [f"{remark}: {show_some(paths)}"] if paths else []
