"""Moves listed files between this machine and the login node."""

import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cache

from job_controller.backend import ControllerError, TransientError
from job_controller_batch.link.children import Child, run_briefly
from job_controller_batch.link.link import Link
from job_controller_batch.link.sessions import remote_error
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.link.transport import LinkDown

Progress = Callable[[str], None]

PROGRESS_INTERVAL = 2.0
LARGE_FILE = 8 * 1024 * 1024
# rsync checks each name that it receives against each that it asked for, which takes quadratic time.
NAMES_A_DOWNLOAD = 1500
# Spares a rename for each file, but a delta transfer would find less to reuse.
IN_PLACE = ("--inplace",)
_PROGRESS = re.compile(r"([\d.,]+[KMGT]?) +(\d+%) +(\S+/s)")
_NOT_FOUND = 127
_SOME_FILES_FAILED = (23, 24)
_UNKNOWN_OPTION = re.compile(".*(unknown|unrecognized|invalid|illegal) option.*")
_NO_ROOM = re.compile(".*(No space left|Disk quota exceeded|File too large|Read-only file system).*")

_OPTIONS = (
    "--from0",
    "--dirs",
    "--links",
    "--perms",
    "--times",
    "--omit-dir-times",
    "--force",
    "--human-readable",
    # The caller knows what changed. Equal size and mtime prove nothing.
    "--ignore-times",
    # What arrived before a cut is the basis of the next try.
    "--partial",
    # Paths travel within the protocol, where no login shell sees them.
    "-s",
    # The real modes are set once the files are in place.
    "--chmod=Du+rwx,Fu+r,ug-s",
)


def require_rsync() -> None:
    if not (program := shutil.which("rsync")):
        raise ControllerError("rsync is not on this machine's PATH. Install it.")
    _require_version(program)


@cache
def _require_version(program: str) -> None:
    if problem := version_problem(run_briefly([program, "--version"], 60).stdout):
        raise ControllerError(
            f"{program} on this machine is {problem}. Install a current one and put it first on the PATH. "
            "On macOS: `brew install rsync`."
        )


def version_problem(printed: str) -> str:
    """From what `rsync --version` printed. Empty unless it is known not to do."""
    if "openrsync" in printed:
        return "openrsync, and rsync 3.1 or newer is needed"
    found = re.search(r"rsync +version v?(\d+)\.(\d+)\S*", printed)
    if found and (int(found[1]), int(found[2])) < (3, 1):
        return f"{' '.join(found[0].split())}, and 3.1 or newer is needed"
    return ""


def sparse_option(largest: int, has_large_holes: bool) -> list[str]:
    """--sparse keeps holes, but writes in pieces so small that it slows a large dense file down."""
    return ["--sparse"] if largest < LARGE_FILE or has_large_holes else []


class Rsync:
    """A missing or unreadable file fails no transfer: callers get the errors, and check what arrived."""

    def __init__(self, link: Link, settings: LinkSettings, remote_program: Callable[[bool], str]) -> None:
        """`remote_program` gives the path of rsync on the login node, and looks again if told to."""
        self._link = link
        self._settings = settings
        self._remote_program = remote_program
        self._program_is_lost = self._has_failed = False

    def upload(
        self,
        folder: str,
        paths: Sequence[bytes],
        remote_folder: str,
        *,
        abandoned: Callable[[], bool],
        progress: Progress | None = None,
        options: Sequence[str] = (),
    ) -> str:
        errors = self._run(
            [*options, f"{folder}/", self._link.address(remote_folder)], paths, abandoned, progress
        )
        if full := _NO_ROOM.search(errors):
            raise remote_error(self._settings.machine, "store the workspace's files", full[0])
        return errors

    def download(
        self,
        remote_folder: str,
        paths: Sequence[bytes],
        folder: str,
        *,
        abandoned: Callable[[], bool],
        progress: Progress | None = None,
        meanwhile: Callable[[], None] = lambda: None,
        options: Sequence[str] = (),
    ) -> str:
        """A path that is a folder comes with all that is in it. `meanwhile` is called again and again."""
        # Files stay writable, since a second try may mend them in place.
        arguments = ["--recursive", "--chmod=Fu+w", *options, self._link.address(remote_folder), f"{folder}/"]
        errors = ""
        for start in range(0, len(paths), NAMES_A_DOWNLOAD):
            if progress and start:
                progress(f"{start:,} of {len(paths):,} files")
            names = paths[start : start + NAMES_A_DOWNLOAD]
            errors += self._run(arguments, names, abandoned, progress, meanwhile)
            if full := _NO_ROOM.search(errors):
                raise ControllerError(
                    f"Cannot store the results in {folder} on the controller's side: {full[0]}."
                )
        return errors

    def _run(
        self,
        arguments: Sequence[str],
        paths: Sequence[bytes],
        abandoned: Callable[[], bool],
        progress: Progress | None,
        meanwhile: Callable[[], None] = lambda: None,
    ) -> str:
        route = self._link.route(
            self._remote_program(self._program_is_lost), trust_quiet=not self._has_failed
        )
        with tempfile.NamedTemporaryFile(prefix="job-controller-files-") as listing:
            # rsync takes a line that starts with "#" or ";" for a comment.
            listing.write(b"".join(b"./" + path + b"\0" for path in paths))
            listing.flush()
            command = [
                "rsync",
                *_OPTIONS,
                *(["--info=progress2"] if progress else []),
                f"--files-from={listing.name}",
                f"--timeout={round(max(self._settings.link_timeout, self._settings.command_timeout))}",
                *route.options,
                *arguments,
            ]
            with closing(Child(command, {**route.environment, "RSYNC_OLD_ARGS": "0"})) as child:
                status = _wait(child, abandoned, progress, meanwhile)
                errors = child.errors()
        # The site may have moved the module that it came from.
        self._program_is_lost = status == _NOT_FOUND or (status != 0 and "(0 bytes received" in errors)
        if status == 0:
            return ""
        if status in _SOME_FILES_FAILED or _NO_ROOM.search(errors):
            return errors + "\n"
        if refusal := _UNKNOWN_OPTION.search(errors):
            raise ControllerError(
                f"rsync refuses our options: {refusal[0]}. This machine and {self._settings.machine} both "
                "need rsync 3.1 or newer. If a module there brings one, load it in `setup`."
            )
        self._has_failed = True  # the login may be quiet no longer
        complaint = next((line for line in errors.splitlines() if line.startswith("rsync: ")), "")
        if status in (12, 20, 30, 255) or not complaint or "unexpectedly closed" in complaint:
            raise LinkDown(f"The link to {self._settings.machine} broke during a transfer.")
        raise TransientError(f"A transfer to or from {self._settings.machine} failed: {complaint}")


def _wait(
    child: Child, abandoned: Callable[[], bool], progress: Progress | None, meanwhile: Callable[[], None]
) -> int:
    shown = time.monotonic()
    while not abandoned():
        meanwhile()
        try:
            return child.wait(0.1)
        except subprocess.TimeoutExpired:
            if progress and time.monotonic() > shown + PROGRESS_INTERVAL:
                shown = time.monotonic()
                for amount, share, speed in _PROGRESS.findall(child.output())[-1:]:
                    progress(f"{share}, {amount}B at {speed}")
    raise TransientError("The transfer was given up.")
