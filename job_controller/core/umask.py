"""The user's umask, which their own steps get."""

import os
import re
from pathlib import Path


def current_umask() -> int:
    try:
        return int(re.findall(rb"\nUmask:\s*(\d+)", Path("/proc/self/status").read_bytes())[0], 8)
    except (OSError, IndexError):
        # Elsewhere it can only be read by setting it, which other threads may notice.
        os.umask(umask := os.umask(0o077))
        return umask
