"""Sets up the controller's process: its interpreter, its log and its private folder."""

import atexit
import ctypes
import gc
import json
import logging
import os
import stat
import sys
from datetime import UTC, datetime
from pathlib import Path

from job_controller.errors import ControllerError, os_errors_as

_MMAP_THRESHOLD, _ARENA_MAX = -3, -8


def tune_interpreter() -> None:
    """Only for a process that is the controller's own. A program that embeds it keeps its settings."""
    # A request takes the interpreter's lock several times, and by default waits 5 ms for it each time.
    sys.setswitchinterval(0.0002)
    # Indexes and manifests are many small objects without cycles. Searching them stops every thread.
    gc.set_threshold(10_000, 10, 100)
    atexit.register(gc.freeze)  # nor are they worth taking apart at the end
    # glibc would keep what each thread has once needed for a pass over all jobs or files.
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_MMAP_THRESHOLD, 2 << 20)
        mallopt(_ARENA_MAX, 1)


class JsonFormatter(logging.Formatter):
    """The controller's own log as one JSON object on each line."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage().strip(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def private_folder(base: str, name: str) -> Path:
    """Made if need be, where everybody can write. Another user may have foreseen its name."""
    folder = Path(base, f"{name}-{os.getuid()}")
    with os_errors_as(f"Cannot make {folder}", "Remove it, or set TMPDIR."):
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise ControllerError(f"{folder} is not a private folder of this account. Remove it, or set TMPDIR.")
    return folder
