"""Replaces placeholders by the files that they stand for."""

import fcntl
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from job_controller.core.disk import sync_paths
from job_controller.core.grouping import grouped
from job_controller.errors import ControllerError, TransientError, os_errors_as
from job_controller.workspace.left_results.placeholders import (
    Placeholder,
    Placeholders,
    placeholder_at,
    placeholders_in,
    placing,
)
from job_controller.workspace.left_results.store import RemoteResultStore
from job_controller.workspace.paths import BOOKKEEPING, join, parent, show_some
from job_controller.workspace.tree import Tree
from job_controller_agent.files.hashing import checksum
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import FILE

TRIES = 2
"""The first takes the file at the placeholder's own path. The second searches by checksum."""
_GETTING = BOOKKEEPING + b"/getting"

Backends = Callable[[str], object]
"""Gives the backend of that name, or None."""


def lost_message(paths: Placeholders) -> str:
    backends = ", ".join(sorted({each.backend for each in paths.values()}))
    return (
        f"These results were left on {backends} and are gone from there, as after a purge: "
        f"{show_some(paths)}. `job-controller run --resume` makes them again. "
        "To go on without them, delete their placeholders in the workspace."
    )


def lost_among(wanted: Placeholders, backends: Backends) -> dict[bytes, Placeholder]:
    by_backend = _by_backend(wanted, backends)
    return {path: own[path] for store, own in by_backend for path in store.lost_results(own)}


@dataclass(frozen=True, kw_only=True)
class RemoteResultFetcher:
    workspace: Path
    backends: Backends
    abandoned: Callable[[], bool] = lambda: False
    progress: Callable[[str], None] = lambda text: None

    def bring_for(self, name: str) -> None:
        """All that a step on that backend would not find."""
        if found := placeholders_in(self.workspace):
            backend = self.backends(name)
            own = isinstance(backend, RemoteResultStore) and (name, backend.origin(str(self.workspace)))
            self.bring({path: each for path, each in found.items() if (each.backend, each.origin) != own})

    def bring(self, wanted: Placeholders) -> None:
        """Brings all that it can before it raises for the rest. A file appears whole, or not at all."""
        if not wanted:
            return
        lost: dict[bytes, Placeholder] = {}
        cure = "Check the permissions of its folders, and that the disk has room."
        with os_errors_as(f"Cannot store {show_some(wanted, 3)} in {self.workspace}", cure), self._alone():
            for attempt in range(TRIES):
                lost = {}
                for store, own in _by_backend(self._still_there(wanted), self.backends):
                    lost |= self._bring_from(store, own, is_retry=attempt > 0)
            # An interrupted transfer keeps this folder, to go on from there.
            remove_tree(self._folder)
        problems = [lost_message(lost)] if lost else []
        if differing := self._still_there(wanted).keys() - lost.keys():
            problems.append(
                f"These results did not arrive as their steps wrote them: {show_some(differing)}. "
                "Try again. If that fails too, delete their placeholders and use `run --resume`."
            )
        if problems:
            raise ControllerError(" ".join(problems))

    @property
    def _folder(self) -> Path:
        return self.workspace / os.fsdecode(_GETTING)

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with Tree(self.workspace) as workspace:
            workspace.make_folder(BOOKKEEPING)
            folder, name = workspace.locate(_GETTING + b".lock")
            descriptor = os.open(name, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666, dir_fd=folder)
        with open(descriptor, "rb") as lock:
            while True:
                with suppress(BlockingIOError):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                if self.abandoned():
                    raise TransientError("The transfer was given up.")
                time.sleep(0.1)
            with Tree(self.workspace) as workspace:
                workspace.make_folder(_GETTING)
            yield

    def _still_there(self, wanted: Placeholders) -> dict[bytes, Placeholder]:
        root = bytes(self.workspace)
        return {path: each for path, each in wanted.items() if placeholder_at(join(root, path)) == each}

    def _bring_from(self, store: RemoteResultStore, wanted: Placeholders, *, is_retry: bool) -> Placeholders:
        """Returns the lost ones."""
        places = store.download_results(
            wanted, self._folder, is_retry=is_retry, abandoned=self.abandoned, progress=self.progress
        )
        with Tree(self._folder) as fetched:
            for place, paths in grouped(places, places.__getitem__).items():
                entry = fetched.entry(place)
                found = checksum(fetched.open(place)) if entry and entry.kind == FILE else ""
                whole = [path for path in paths if wanted[path].sha256 == found]
                file = self._folder / os.fsdecode(place)
                for path in whole[1:]:
                    self._put(shutil.copyfile(file, self._folder / "twin"), path, wanted[path])
                for path in whole[:1]:
                    self._put(file, path, wanted[path])
        sync_paths(self.workspace, set(map(parent, places)))
        return {path: each for path, each in wanted.items() if path not in places}

    def _put(self, file: Path, path: bytes, placeholder: Placeholder) -> None:
        sync_paths(file.parent, [os.fsencode(file.name)])
        with placing(self.workspace), Tree(self.workspace) as workspace:
            # Whatever has taken the placeholder's place meanwhile stays.
            if not (link := workspace.entry(path)) or not self._still_there({path: placeholder}):
                return
            os.utime(file, ns=(link.mtime_ns, link.mtime_ns))
            file.chmod(placeholder.mode)
            folder, name = workspace.locate(path)
            with _writable(folder):
                os.rename(file, name, dst_dir_fd=folder)


def _by_backend(wanted: Placeholders, backends: Backends) -> Iterator[tuple[RemoteResultStore, Placeholders]]:
    for name in sorted({each.backend for each in wanted.values()}):
        own = {path: each for path, each in wanted.items() if each.backend == name}
        if not isinstance(backend := backends(name), RemoteResultStore):
            raise ControllerError(
                f"{show_some(own, 3)} was left on a cluster by the backend {name!r}, which this config "
                "lacks. Use the config that the step ran with, or delete the placeholder."
            )
        yield backend, own


@contextmanager
def _writable(folder: int) -> Iterator[None]:
    """A step may have made its folder read-only."""
    mode = os.fstat(folder).st_mode & 0o7777
    if mode & 0o200:
        yield
        return
    os.fchmod(folder, mode | 0o200)
    try:
        yield
    finally:
        os.fchmod(folder, mode)
