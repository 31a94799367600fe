"""scripts/login/data.sh: data that is on the cluster already."""

import math
import os
import re

from job_controller.backend import ControllerError
from job_controller.toolkit import too_many_files
from job_controller_batch.link.shell import Shell

_RECORD = re.compile(r"(\w) (\d+) (-?\d+\.\d{9})\d* (/.*)", re.DOTALL)
# A step cannot read those either.
_HARMLESS = re.compile("Permission denied|loop detected|levels of symbolic links|No such file or directory")


def list_files(
    shell: Shell, pattern: str, own_root: str, seconds: float, *, deep: bool, limit: int
) -> dict[str, str]:
    """As `Backend.list_files`. A deep listing leaves out `own_root`, which changes with every step."""
    arguments = (pattern, own_root, math.ceil(seconds), int(deep), limit + 1)
    *records, end = os.fsdecode(shell.call(f"list {pattern}", "list_files", *arguments)).split("\0")
    if len(records) > limit:
        raise too_many_files(pattern, limit)
    *complaints, status = end.splitlines() or [""]
    if status in ("124", "137"):
        raise ControllerError(
            f"Listing {pattern} takes longer than command_timeout. Narrow it, or raise that."
        )
    found = [match for record in records if (match := _RECORD.fullmatch(record))]
    trouble = [line for line in complaints if not _HARMLESS.search(line)]
    if trouble or len(found) < len(records) or status not in (("1", "123") if complaints else ("0",)):
        raise ControllerError(f"Cannot list {pattern} on the cluster: {(trouble or [status])[0][:500]}")
    return {match[4]: "" if match[1] == "d" else f"{match[2]} {match[3]}" for match in found}
