"""Lists, reads and copies what a job has written so far. It writes nothing in the workspace."""

import math
import os
import shutil
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from job_controller.core.states import State
from job_controller.errors import ControllerError, TransientError, os_errors_as
from job_controller.set_up import Peeker, WrittenFile, WrittenFiles
from job_controller.watching.output import PIECE, Pieces, Watch
from job_controller.workspace.paths import BOOKKEEPING, GIT_FOLDER, is_within, kept_folder, show
from job_controller_agent.login.calls import Refusal
from job_controller_agent.login.peeking import find_files, read_piece

_OVERLAP = 4096
_TRIES = 3
_CLOCK_TICK = 0.02
_Taking = Generator[tuple[bytes, bytes], None, bool]
"""Pieces, and then False if the file was replaced or cut before all of it was read."""


class Peek:
    """`new_bytes` and `copy_to` are Readers for `Watch.read`."""

    def __init__(self, watch: Watch, paths: Iterable[str | os.PathLike[str]]) -> None:
        self._watch, self._workspace = watch, os.fsencode(watch.job.spec.workspace)
        self.paths = list(dict.fromkeys(map(self._within, paths)))
        self.listing = WrittenFiles(b"", [], [])
        """As of the last look."""
        self._known: dict[bytes, WrittenFile] = {}
        self._given: dict[bytes, tuple[int, bytes]] = {}
        """For each file, how much of it has been given, and the end of that."""

    def look(self) -> list[WrittenFile]:
        job, paths = self._watch.job, self.paths or [b"."]
        if job.awaits_submission or job.state is State.SUBMITTING:
            self.listing = WrittenFiles(b"", [], [])
        elif peeker := self._peeker():
            self.listing = peeker.written_files(job, paths)
        else:
            self.listing = self._in_workspace(paths)
        for gap in self.listing.gaps if self.listing.files or self._watch.is_following else ():
            self._watch.tell(gap)
        return self.listing.files

    def require_all(self) -> None:
        """Raises ControllerError unless the last look found something at each path."""
        job, (_, files, gaps) = self._watch.job, self.listing
        if gaps and not files:
            raise ControllerError(" ".join(gaps))
        for path in self.paths:
            if path != b"." and not any(is_within(file.path, path) for file in files):
                raise ControllerError(
                    f"{job.label} ({job.state.status}) has written no file at {show(path)}. A path starts at "
                    f"the workspace. `job-controller peek {job.id[:8]}` lists them."
                )

    def new_bytes(self) -> Pieces:
        """Of the files that were named. For one in a named folder, its path with no bytes."""
        return self._each_changed(self._give)

    def copy_to(self, folder: Path) -> Pieces:
        """Gives the path of each file that it has copied, with no bytes."""

        def copy(file: WrittenFile) -> _Taking:
            self._require_outside(target := folder / os.fsdecode(file.path))
            with os_errors_as(f"Cannot copy {show(file.path)} to {folder}", "Choose another folder."):
                is_whole = self._copy(file, target)
            if is_whole:
                yield file.path, b""
            return is_whole

        self._require_outside(folder)
        return self._each_changed(copy)

    def _each_changed(self, take: Callable[[WrittenFile], _Taking]) -> Pieces:
        for _ in range(_TRIES):
            torn = b""
            for file in self.look():
                if self._known.get(file.path) == file or (yield from take(file)):
                    self._known[file.path] = file
                else:
                    torn = file.path
            if not torn:
                return
        raise TransientError(f"{show(torn)} was replaced each time that it was read. Try again.")

    def _give(self, file: WrittenFile) -> _Taking:
        if file.path not in self.paths:
            yield file.path, b""
            return True
        offset, end = self._given.get(file.path, (0, b""))
        if end and (found := self._read(file, offset - len(end), len(end))) != end:
            if not found and file.size >= offset:
                return False
            self._watch.tell(f"{show(file.path)} has started over.")
            offset, end = self._given[file.path] = 0, b""
        for piece in self._pieces(file, offset):
            offset, end = self._given[file.path] = offset + len(piece), (end + piece)[-_OVERLAP:]
            yield file.path, piece
        return offset >= file.size

    def _copy(self, file: WrittenFile, target: Path) -> bool:
        """A file that has only grown keeps its inode, since a reader such as TensorBoard holds it open."""
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".peek-") as drafts:
            draft, start = Path(drafts, "draft"), self._unchanged_bytes(file, target)
            with draft.open("w+b") as new:
                new.writelines(self._pieces(file, start))
                if start + new.tell() != file.size:
                    return False
                new.seek(0)
                if start or (file.path in self._known and target.is_file() and _begins_with(new, target)):
                    with target.open("ab") as old:
                        shutil.copyfileobj(new, old)
                else:
                    draft.replace(target)
        os.utime(target, ns=(file.mtime_ns, file.mtime_ns))
        return True

    def _unchanged_bytes(self, file: WrittenFile, target: Path) -> int:
        """A large file that has grown is judged by its first and last bytes, until the job has ended."""
        known = self._known.get(file.path)
        if not known or known.inode != file.inode or not PIECE < known.size < file.size:
            return 0
        if self._watch.job.state.is_final or not target.is_file() or target.stat().st_size != known.size:
            return 0
        with target.open("rb") as old:
            places = (0, known.size - _OVERLAP)
            is_same = all(
                os.pread(old.fileno(), _OVERLAP, n) == self._read(file, n, _OVERLAP) for n in places
            )
        return known.size if is_same else 0

    def _pieces(self, file: WrittenFile, offset: int) -> Iterator[bytes]:
        while offset < file.size and (piece := self._read(file, offset, min(PIECE, file.size - offset))):
            offset += len(piece)
            yield piece

    def _read(self, file: WrittenFile, offset: int, length: int) -> bytes:
        if peeker := self._peeker():
            return peeker.read_written(self.listing.root, file, offset, length)
        with os_errors_as(f"Cannot read {show(file.path)}", "Check its permissions."):
            return read_piece(self.listing.root, file, offset, length)

    def _peeker(self) -> Peeker | None:
        """None if the job's files are in the workspace."""
        job = self._watch.job
        if job.progress.generation is None or (job.state.is_final and not job.progress.unfetched):
            return None
        if not isinstance(self._watch.backend, Peeker):
            raise ControllerError(f"The backend {job.spec.backend!r} cannot show files before the job ends.")
        return self._watch.backend

    def _in_workspace(self, paths: list[bytes]) -> WrittenFiles:
        """Nothing there says who wrote a file, so it goes by the time in which the job's files arrived."""
        job, is_staged = self._watch.job, self._watch.job.progress.generation is not None
        arrivals = (State.COLLECTING, State.SALVAGING) if is_staged else (State.SUBMITTING,)
        since = min(job.times.get(state, math.inf) for state in arrivals) - _CLOCK_TICK
        until = job.times[job.state] if job.state.is_final else math.inf
        clashed = [os.fsencode(path) for path in job.progress.conflicts]

        def is_wanted(path: bytes, status: os.stat_result) -> bool:
            is_in_time = since <= status.st_ctime and (status.st_ctime <= until or path in paths)
            return is_in_time and not any(is_within(path, each) for each in clashed)

        find = partial(find_files, self._workspace, self._workspace, paths, is_wanted)
        try:
            with os_errors_as(f"Cannot read in {job.spec.workspace}", "Check its permissions."):
                files = find(lambda path, _: path not in (BOOKKEEPING, GIT_FOLDER))
        except Refusal as refusal:
            raise ControllerError(str(refusal)) from None
        gaps = [f"The step's version of what clashed is in {show(kept_folder(job.id))}."] if clashed else []
        return WrittenFiles(self._workspace, files, gaps)

    def _within(self, typed: str | os.PathLike[str]) -> bytes:
        path = os.path.relpath(os.path.join(self._workspace, os.fsencode(typed)), self._workspace)
        if path.split(b"/")[0] == b".." or b"\0" in path:
            raise ControllerError(
                f"{os.fspath(typed)!r} is no path in the workspace {show(self._workspace)}."
            )
        return path

    def _require_outside(self, path: Path) -> None:
        workspace = self._watch.job.spec.workspace
        if Path(os.path.realpath(path)).is_relative_to(os.path.realpath(workspace)):
            raise ControllerError(
                f"{path} is in the workspace {workspace}, where a copy could clash with the step's results. "
                "Choose a folder outside it."
            )


def _begins_with(new: BinaryIO, old_file: Path) -> bool:
    """If so, `new` stands at what follows."""
    with old_file.open("rb") as old:
        return all(new.read(len(piece)) == piece for piece in iter(partial(old.read, PIECE), b""))
