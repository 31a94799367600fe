"""What a step was seen to open. It is a file beside the step's log, and is read only when it is needed."""

import json
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_FORMAT = 1


class Observation(NamedTuple):
    """Paths are relative to the workspace, which is the empty one."""

    opened: Mapping[str, Sequence[int] | None] = {}
    """With the size and the mtime in ns of what the step found there. None where that is not known."""
    listed: Collection[str] = ()
    gap: str = ""
    """Why it may have read more than that."""
    is_shared: bool = False
    """It also holds what other processes opened while the step ran."""

    def store(self, log: Path) -> None:
        """One that is lost or cut short costs reruns and no more."""
        data = json.dumps([_FORMAT, self.opened, sorted(self.listed), self.gap, self.is_shared])
        with suppress(OSError):
            log.with_suffix(".opened").write_bytes(zlib.compress(data.encode(), 1))

    @classmethod
    def beside(cls, log: Path) -> "Observation":
        with suppress(OSError, ValueError, zlib.error):
            version, *fields = json.loads(zlib.decompress(log.with_suffix(".opened").read_bytes()))
            if version == _FORMAT:
                return cls(*fields)
        return cls(gap="its backend did not record what it opened")
