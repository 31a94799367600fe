"""A copy of a tree that knows its own listing, and so can be brought up to date path by path."""

import os
import stat
from contextlib import contextmanager, suppress
from typing import Callable, Iterable, Iterator, List, Mapping, Optional, Sequence, Set, Tuple

from job_controller_agent.files.copying import copy_file
from job_controller_agent.files.receipts import version_of
from job_controller_agent.files.removal import remove_tree
from job_controller_agent.files.walking import ABSENT, Found, briefly_retried, walk
from job_controller_agent.node.changes import Listing, is_folder, parent, with_folders_above
from job_controller_agent.node.side_by_side import side_by_side


class TreeCopy:
    def __init__(self, source: str, target: str, top: bytes = b".") -> None:
        """Only what is under `top` is copied."""
        self._source, self._target, self.top = os.fsencode(source), os.fsencode(target), top
        self.listing: Listing = {}
        self.linked: List[bytes] = []
        """The files that are hard links."""

    def update(
        self,
        paths: Iterable[bytes],
        choose_links: Callable[[Sequence[Found]], Mapping[bytes, bytes]] = lambda _: {},
    ) -> List[bytes]:
        """Makes those paths what they are in the source, which may change meanwhile. Gives the new files."""
        folders: List[Found] = []
        files: List[Found] = []
        entered: Set[bytes] = {parent(self.top)}
        for path in with_folders_above(paths, self.top):
            # Whatever else a path's folder has become, it is not followed.
            if parent(path) not in entered:
                continue
            status = self._in_source(path)
            if status and stat.S_ISDIR(status.st_mode) and is_folder(self.listing.get(path, b"")):
                self.open_folder(path)
                entered.add(path)
                folders.append((path, status))
                continue
            self.remove(path)
            for found in self._with_content(path, status) if status else ():
                if stat.S_ISDIR(found[1].st_mode):
                    os.mkdir(self._target + found[0][1:])
                (folders if stat.S_ISDIR(found[1].st_mode) else files).append(found)
        self._place_all([path for path, _ in files], choose_links(files))
        for path, status in reversed(folders):
            os.chmod(self._target + path[1:], stat.S_IMODE(status.st_mode))
            os.utime(self._target + path[1:], ns=(status.st_atime_ns, status.st_mtime_ns))
            self.record(path)
        return [path for path, _ in files if path in self.listing]

    def record(self, path: bytes) -> None:
        self.listing[path] = version_of(os.lstat(self._target + path[1:]))

    @contextmanager
    def changing(self, path: bytes, listing: Listing) -> Iterator[None]:
        """For a change of our own to one entry. Its folder keeps its mode and mtime."""
        folder = self._target + parent(path)[1:]
        status = os.lstat(folder)
        os.chmod(folder, status.st_mode | 0o700)
        yield
        os.chmod(folder, status.st_mode)
        os.utime(folder, ns=(status.st_atime_ns, status.st_mtime_ns))
        for each in (path, parent(path)):
            listing[each] = version_of(os.lstat(self._target + each[1:]))

    def put_link(self, path: bytes, target: bytes, listing: Listing) -> None:
        """In the place of another, whose mtime it keeps."""
        place = self._target + path[1:]
        status = os.lstat(place)
        with self.changing(path, listing):
            os.unlink(place)
            os.symlink(target, place)
            os.utime(place, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)

    def open_folder(self, path: bytes) -> None:
        mode = int(self.listing[path].split()[1], 8)
        if mode & 0o700 != 0o700:
            os.chmod(self._target + path[1:], mode | 0o700)

    def remove(self, path: bytes) -> None:
        """Its folder must be open."""
        version, place = self.listing.pop(path, None), self._target + path[1:]
        if version and not is_folder(version):
            os.unlink(place)
        elif version:
            for below, _ in walk(place):
                self.listing.pop(path + b"/" + below, None)
            if not remove_tree(place):
                raise OSError(f"{os.fsdecode(place)} cannot be removed")

    def _in_source(self, path: bytes) -> Optional[os.stat_result]:
        try:
            return briefly_retried(os.lstat, self._source + path[1:])
        except OSError as error:
            _unless_absent(path, error)
            return None

    def _with_content(self, path: bytes, status: os.stat_result) -> Iterable[Found]:
        yield path, status
        if stat.S_ISDIR(status.st_mode):
            for below, inner in walk(self._source + path[1:], on_error=_unless_absent):
                yield path + b"/" + below, inner

    def _place_all(self, paths: Sequence[bytes], links: Mapping[bytes, bytes]) -> None:
        def place(some: Iterable[bytes]) -> Tuple[Listing, List[bytes]]:
            placed, linked = {}, []
            for path in some:
                target = self._target + path[1:]
                is_link = path in links and _link(links[path], target)
                if is_link or _copy(self._source + path[1:], target):
                    placed[path] = version_of(os.lstat(target))
                if is_link and placed[path].startswith(b"f"):
                    linked.append(path)
            return placed, linked

        for listing, linked in side_by_side(place, paths):
            self.listing.update(listing)
            self.linked += linked


def _link(source: bytes, target: bytes) -> bool:
    with suppress(OSError):  # some file systems have no hard links between folders
        os.link(source, target, follow_symlinks=False)
        return True
    return False


def _copy(source: bytes, target: bytes) -> bool:
    """False if the source is no file or link any more."""
    try:
        briefly_retried(lambda original: copy_file(original, target), source)
    except OSError as error:
        if isinstance(error, IsADirectoryError) or (error.errno in ABSENT and not os.path.lexists(source)):
            return False
        raise
    return True


def _unless_absent(path: bytes, error: OSError) -> None:
    if error.errno not in ABSENT:
        raise error
