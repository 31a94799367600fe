"""Reaches paths under a root without following any link on the way."""

import os
import stat
from collections.abc import Container
from contextlib import suppress
from typing import Self

from job_controller.workspace.paths import ancestors, join
from job_controller.workspace.scan import Entry, entry_of
from job_controller_agent.files.copying import READ
from job_controller_agent.files.removal import OPEN_FOLDER
from job_controller_agent.files.walking import ABSENT, briefly_retried


class Tree:
    """Keeps the last folder open, so work in sorted order. After removing a folder, call `forget`."""

    def __init__(self, root: str | os.PathLike[str], followed: Container[bytes] = ()) -> None:
        """`followed` are links that are read as what they lead to."""
        self._followed = followed
        self._root = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        self._last: tuple[bytes, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.forget()
        os.close(self._root)

    def locate(self, path: bytes) -> tuple[int, bytes]:
        """The descriptor of the path's folder, valid until the next call, and the name in it."""
        folder, _, name = path.rpartition(b"/")
        return self._folder(folder), name

    def entry(self, path: bytes) -> Entry | None:
        try:
            return briefly_retried(self._entry, path)
        except OSError as error:
            if error.errno in ABSENT:
                return None
            raise

    def names(self, folder: bytes) -> set[bytes]:
        with suppress(FileNotFoundError):  # the engine has just removed it
            return set(map(os.fsencode, os.listdir(self._folder(folder))))
        return set()

    def open(self, path: bytes) -> int:
        folder, name = self.locate(path)
        return os.open(name, self._flags(path, READ), dir_fd=folder)

    def link_target(self, path: bytes) -> bytes:
        folder, name = self.locate(path)
        return os.readlink(name, dir_fd=folder)

    def make_folder(self, path: bytes) -> None:
        folder, name = self.locate(path)
        try:
            os.mkdir(name, dir_fd=folder)
        except FileExistsError:
            if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
                raise

    def make_folders(self, path: bytes) -> None:
        """And those that lead to it."""
        for folder in reversed([path, *ancestors(path)] if path else []):
            self.make_folder(folder)

    def set_mode(self, path: bytes, mode: int) -> None:
        """Of a file or folder, unless it has just been removed. The setgid bit of a shared folder stays."""
        with suppress(FileNotFoundError):
            folder, name = self.locate(path)
            now = os.lstat(name, dir_fd=folder).st_mode
            if now & 0o777 == mode or stat.S_ISLNK(now):
                return
            if not now & 0o400:
                os.chmod(name, now & 0o3000 | mode, dir_fd=folder, follow_symlinks=False)
                return
            descriptor = self.open(path)
            try:
                os.fchmod(descriptor, now & 0o3000 | mode)
            finally:
                os.close(descriptor)

    def move_to(self, other: "Tree", path: bytes) -> None:
        (source, name), (target, _) = self.locate(path), other.locate(path)
        os.rename(name, name, src_dir_fd=source, dst_dir_fd=target)

    def forget(self) -> None:
        if self._last:
            os.close(self._last[1])
            self._last = None

    def _entry(self, path: bytes) -> Entry:
        folder, name = self.locate(path)
        return entry_of(os.stat(name, dir_fd=folder, follow_symlinks=path in self._followed))

    def _flags(self, path: bytes, flags: int) -> int:
        return flags & ~os.O_NOFOLLOW if path in self._followed else flags

    def _folder(self, path: bytes) -> int:
        if not path:
            return self._root
        if self._last and self._last[0] == path:
            return self._last[1]
        self.forget()
        descriptor, passed = os.dup(self._root), b""
        for name in path.split(b"/"):
            passed = join(passed, name)
            try:
                inner = os.open(name, self._flags(passed, OPEN_FOLDER), dir_fd=descriptor)
            finally:
                os.close(descriptor)
            descriptor = inner
        self._last = (path, descriptor)
        return descriptor
