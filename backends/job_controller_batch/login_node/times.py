"""Files' times as the cluster's programs write and read them."""

import re

SECOND = 10**9
_PRINTED = re.compile(rb"(-?[0-9]{1,19})(?:[.,]([0-9]+))?")


def as_seconds(time_ns: int) -> str:
    """For `touch -d @SECONDS`."""
    seconds, rest = divmod(abs(time_ns), SECOND)
    return f"{'-' if time_ns < 0 else ''}{seconds}.{rest:09}"


def parse_time(printed: bytes) -> int | None:
    """Nanoseconds, from find's %T@. Before 1970 too, its fraction counts forward."""
    found = _PRINTED.fullmatch(printed)
    return int(found[1]) * SECOND + int((found[2] or b"")[:9].ljust(9, b"0")) if found else None
