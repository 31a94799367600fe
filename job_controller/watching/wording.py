"""Jobs, sizes and times as people read them."""

import time

from pydantic import ByteSize

from job_controller.workspace.left_results.placeholders import Placeholders

UNKNOWN = "\N{EN DASH}"


def size(count: float | None) -> str:
    return UNKNOWN if count is None else ByteSize(round(count)).human_readable(separator=" ")


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02} min"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def total_of(results: Placeholders) -> str:
    return f"{counted(len(results), 'file')}, {size(sum(each.size for each in results.values()))}"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def text_lines(content: bytes) -> list[str] | None:
    """For a diff. None for what is not text."""
    try:
        return None if b"\0" in content else [line.decode() for line in content.splitlines(keepends=True)]
    except UnicodeDecodeError:
        return None
