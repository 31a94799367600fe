"""Reads the workspace's files: their digests, and their text."""

import os
import stat
from pathlib import Path

from job_controller.runs.reuse.values import FOLDER, digest_of
from job_controller.workspace.left_results.placeholders import Placeholder
from job_controller.workspace.scan import Entry, entry_at, entry_of
from job_controller_agent.files import walking
from job_controller_agent.files.hashing import checksum

TEXT_LIMIT = 1 << 20


def file_digest(path: Path) -> str:
    descriptor = os.open(path, os.O_RDONLY)
    return ("x" if os.fstat(descriptor).st_mode & stat.S_IXUSR else "-") + checksum(descriptor)


def content_of(path: Path, entry: Entry) -> str:
    try:
        if entry.kind == walking.FOLDER:
            return FOLDER
        if entry.kind == walking.LINK:
            return _link_content(os.readlink(path))
        return file_digest(path) if entry.kind == walking.FILE else "special"
    except OSError:
        return unread(entry)


def _link_content(target: str) -> str:
    """A placeholder counts as its file, so that neither leaving nor getting a result is a change."""
    if left := Placeholder.parse(target):
        return ("x" if left.mode & stat.S_IXUSR else "-") + left.sha256
    return f"link {target}"


def unread(entry: Entry) -> str:
    """Stands in for a digest. It changes whenever the file is written."""
    return f"unread {entry.size} {entry.mtime_ns}"


def outside_stamp(path: Path, workspace: Path) -> str:
    """Of the sizes and times at and under a path that a link leads to, and behind the links there."""
    stamps, places = [], [path]
    for place in places:
        if workspace.is_relative_to(place) or not (entry := entry_at(place)):
            continue
        inside = walking.walk(os.fsencode(place), on_error=lambda *_: None)
        rows = sorted((os.fsdecode(name), *entry_of(each)[:4]) for name, each in inside)
        stamps.append(digest_of([entry[:4], rows]))
        ends = {Path(os.path.realpath(place / name)) for name, kind, *_ in rows if kind == walking.LINK}
        known = {workspace, *places}
        places += sorted(end for end in ends if known.isdisjoint((end, *end.parents)))
    return " ".join(stamps) if len(stamps) < 2 else digest_of(stamps)


def text_of_file(path: Path) -> str:
    """Empty for what is large, not text or not a file."""
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= TEXT_LIMIT else b""
    except OSError:
        return ""
    return "" if b"\0" in data else os.fsdecode(data)
