"""Reads the workspace's files: their digests, and the words in those that are text."""

import os
import stat
from pathlib import Path

from job_controller.runs.reuse.names import words_in_file
from job_controller.runs.reuse.values import FOLDER
from job_controller.workspace.left_results.placeholders import Placeholder, leads_to_placeholder
from job_controller.workspace.mentions import words_in
from job_controller.workspace.scan import Entry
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


def text_of_file(path: Path) -> str:
    """Empty for what is large, not text or not a file."""
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= TEXT_LIMIT else b""
    except OSError:
        return ""
    return "" if b"\0" in data else os.fsdecode(data)


def words_of_file(path: Path, workspace: Path) -> set[str]:
    """For a link, where it leads."""
    if not os.path.islink(path):
        return words_in_file(path.name, text_of_file(path), str(workspace))
    is_left = leads_to_placeholder(path)
    end = os.path.normpath(path.parent / os.readlink(path)) if is_left else os.path.realpath(path)
    return words_in(f"'{end}'", str(workspace))
