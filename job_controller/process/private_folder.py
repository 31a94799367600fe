"""A folder of one's own in a place where everybody can write."""

import os
import stat
from pathlib import Path

from job_controller.errors import ControllerError


def private_folder(base: str, name: str) -> Path:
    """Made if need be. Its name can be foreseen, so another user may have been there first."""
    folder = Path(base, f"{name}-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, exist_ok=True)
        status = folder.lstat()
    except OSError as error:
        raise ControllerError(f"Cannot make {folder}: {error.strerror}. Remove it, or set TMPDIR.") from error
    if status.st_uid != os.getuid() or status.st_mode & 0o077 or not stat.S_ISDIR(status.st_mode):
        raise ControllerError(f"{folder} is not a private folder of this account. Remove it, or set TMPDIR.")
    return folder
