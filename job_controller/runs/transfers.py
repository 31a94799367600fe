"""What a user is told about transfers: what goes and what stays, and how far a long one has come."""

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence

from job_controller.core.jobs import Job
from job_controller.runs.ignoring import is_litter
from job_controller.runs.progress import harmless
from job_controller.watching.wording import counted, size
from job_controller.workspace.paths import ancestors, show
from job_controller.workspace.scan import Entry

_NAMED = 20
_TRANSFERS = ("Sending the workspace: ", "Fetching the results")


def show_at_home(paths: Sequence[bytes]) -> str:
    """Those that matter most come first."""
    ordered = sorted(paths, key=lambda path: (is_litter(os.fsdecode(path)), path[:-1].count(b"/"), path))
    more = f" and {len(ordered) - _NAMED} more" if len(ordered) > _NAMED else ""
    return ", ".join(map(show, ordered[:_NAMED])) + more


class UploadNotice:
    """One line before the first upload, and another when something goes that was said to stay."""

    def __init__(self, say: Callable[[str], None], left_out: Sequence[bytes] = ()) -> None:
        """`left_out` is what `run` has not copied into the workspace."""
        self._say = say
        self._left_out = left_out
        self._said: set[bytes] | None = None

    def __call__(self, files: Mapping[bytes, Entry], at_home: Sequence[bytes]) -> None:
        if self._said is not None and all(self._said.isdisjoint((path, *ancestors(path))) for path in files):
            return
        self._said = {path.rstrip(b"/") for path in at_home}
        stays = show_at_home([*{*at_home, *self._left_out}])
        total = size(sum(entry.size for entry in files.values()))
        self._say(
            f"Sending {counted(len(files), 'file')}, {total}, to the cluster. "
            + (f"Staying at home: {stays}" if stays else "Nothing stays at home.")
        )


class TransferLine:
    """Keeps a transfer's figures on one line of a terminal, for a program that shows no table of steps."""

    def __init__(self) -> None:
        self._shown: str | None = None
        """The id of the job whose transfer it is."""
        self._lock = threading.Lock()

    def __call__(self, changed: Sequence[Job]) -> None:
        if not (sys.stderr and sys.stderr.isatty()):
            return
        with self._lock:
            moving = next((job for job in changed if job.reason.startswith(_TRANSFERS)), None)
            if moving or any(job.id == self._shown for job in changed):
                self._shown = moving.id if moving else None
                print(
                    f"\r\x1b[K{harmless(moving.reason) if moving else ''}",
                    end="",
                    file=sys.stderr,
                    flush=True,
                )
