"""Sees which files are opened and changed on this machine, through inotify. It needs no privilege."""

import os
import select
import struct
import threading
from contextlib import suppress
from typing import Callable, Collection, Dict, Iterable, Iterator, Optional, Set, Tuple

from job_controller_agent.node import linux

READ, MODIFIED, CHANGED_STATUS, CLOSED_WRITABLE, CLOSED, OPENED = 1, 2, 4, 8, 16, 32
LOST, _OF_FOLDER, _NO_FOLLOW, ONCE = 1 << 14, 1 << 30, 1 << 25, 1 << 31
_CREATED, _MOVED_OR_REMOVED = 256, 64 | 128 | 512
_CHANGES = MODIFIED | CHANGED_STATUS | _CREATED | _MOVED_OR_REMOVED
_EVERYTHING = _CHANGES | CLOSED_WRITABLE | CLOSED | OPENED
# Each write is an event. Past this many, a scan at the end costs the step less.
_MOST_CHANGES = 1000
_HEAD = struct.Struct("iIII")
# Events are taken in batches, which costs the step less. The kernel's queue holds 16,384.
_PAUSE = 0.01


class Watches:
    def __init__(self) -> None:
        self.descriptor = linux.call("inotify_init1", os.O_CLOEXEC | os.O_NONBLOCK)
        self._names: Dict[int, bytes] = {}

    def add(self, path: bytes, name: bytes, mask: int = OPENED | ONCE) -> None:
        """A second call for the same file changes only the mask."""
        watch = linux.call("inotify_add_watch", self.descriptor, path, mask | _NO_FOLLOW)
        self._names.setdefault(watch, name)

    def events(self) -> Iterator[Tuple[bytes, int, bytes]]:
        """Those that wait: the watch's name, what happened, and to which entry of a folder."""
        unpack, name_of = _HEAD.unpack_from, self._names.get
        with suppress(BlockingIOError):
            while True:
                data, at = os.read(self.descriptor, 1 << 18), 0
                while at < len(data):
                    watch, mask, _, size = unpack(data, at)
                    at += _HEAD.size + size
                    yield name_of(watch, b""), mask, data[at - size : at].rstrip(b"\0")


class Observer:
    """It watches from its making until `close`. A folder that is made later holds nothing of the start."""

    def __init__(
        self,
        root: bytes,
        folders: Iterable[bytes],
        first_file: bytes = b"",
        followed: Collection[bytes] = (),
        on_event: Callable[[bytes, int], None] = lambda path, mask: None,
    ) -> None:
        """Reads count from the opening of `first_file`. `on_event` hears all about the `followed`."""
        self.opened: Dict[bytes, None] = {}
        """In their order, in which they are the quickest to look at again."""
        self.listed: Set[bytes] = set()
        self.gap = ""
        """Why it may have missed something."""
        self._changed: Dict[bytes, None] = {}
        self._changes_left, self._may_have_hidden_link = _MOST_CHANGES, False
        self._followed, self._on_event, self._has_begun = followed, on_event, not first_file
        self._thread: Optional[threading.Thread] = None
        closely = set(map(os.path.dirname, followed))
        self._root, self._others = root, [folder for folder in folders if folder not in closely]
        try:
            self._watches = Watches()
            if first_file:
                self._watches.add(first_file, b"\0")
            for group, mask in (closely, _EVERYTHING), (self._others, OPENED | _CHANGES):
                for folder in group:
                    self._watches.add(os.path.join(root, folder), folder, mask)
        except (OSError, AttributeError) as error:
            cause = getattr(error, "strerror", "this system has none")
            self.gap = f"inotify cannot watch its folders ({cause})"
            return
        self._closing = os.pipe()
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    @property
    def touched(self) -> Optional[Collection[bytes]]:
        """Every name under which a file may have been changed. None if only a scan can tell."""
        is_whole = not (self.gap or self._may_have_hidden_link) and self._changes_left > 0
        return {**self.opened, **self._changed} if is_whole else None

    def close(self) -> None:
        """The watches end with the process, since the kernel takes many milliseconds over that."""
        if self._thread:
            os.write(self._closing[1], b"\n")
            self._thread.join()
            self._thread = None
            for descriptor in self._closing:
                os.close(descriptor)
            self._take()
            if not self._has_begun:
                self.gap = "its disk reports no events"

    def _listen(self) -> None:
        for_events, for_end = select.poll(), select.poll()
        for_events.register(self._watches.descriptor, select.POLLIN)
        for poll in (for_events, for_end):
            poll.register(self._closing[0], select.POLLIN)
        while for_events.poll() and not for_end.poll(_PAUSE * 1000):
            self._take()

    def _take(self) -> None:
        for folder, mask, name in self._watches.events():
            if mask == OPENED and name and folder and self._has_begun:  # most are, so it comes first
                self.opened[folder + b"/" + name] = None
            elif mask & LOST:
                self.gap = "it opened files faster than that could be recorded"
            elif folder == b"\0":
                self._has_begun = True
            elif name:
                path = folder + b"/" + name if folder else name
                if mask & _CHANGES:
                    self._note_change(path, mask)
                elif self._has_begun and not mask & _OF_FOLDER:
                    self.opened[path] = None
                if path in self._followed and self._has_begun:
                    self._on_event(path, mask)
            elif mask & OPENED and self._has_begun:
                self.listed.add(folder)

    def _note_change(self, path: bytes, mask: int) -> None:
        # A write through a hard link shows only under that name, which may be gone or in an unwatched folder.
        self._may_have_hidden_link |= bool(mask & _MOVED_OR_REMOVED or mask == _CREATED | _OF_FOLDER)
        self._changes_left -= 1
        if self._changes_left > 0:
            self._changed[path] = None
        for folder in self._others if self._changes_left == 0 else ():
            with suppress(OSError):
                self._watches.add(os.path.join(self._root, folder), folder, OPENED)
