"""Copies steps' output from their nodes while they run.

A node serves only the newest part of a rotated log, and nothing of a pod that is evicted or deleted.
"""

import logging
import os
import re
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from job_controller.backend import BackendContext, ControllerError, TransientError
from job_controller.toolkit import PREFIX, LogWriter, RepeatLog, keep_doing, os_errors_as
from job_controller_agent.files.masking import Masker
from job_controller_kubernetes.api import PODS, Api
from job_controller_kubernetes.manifest import STEP_CONTAINER

GAP = f"{PREFIX}Some output may be missing here: the node rotated the log while it was not read.\n".encode()

_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{9}(?:Z|[+-]\d\d:\d\d)) ")
_LONGEST_STAMP = len("2000-01-01T00:00:00.000000000+00:00 ")

# Each costs a thread and a connection here, and on the node one of its 128 inotify instances.
MOST_FOLLOWED = 50
# Room for pods that are about to go, whose logs cannot be read later.
MOST_FOLLOWED_IN_ALL = 100

_BOOKMARK_BYTES = 100

logger = logging.getLogger(__name__)


class Position(NamedTuple):
    stamp: bytes = b""
    """Of the latest line."""
    length: int = 0
    """The bytes of output with that stamp. Lines can share one."""

    @property
    def second(self) -> str:
        """The API takes no finer time to start from."""
        return re.sub(r"\.\d+", "", self.stamp.decode())


class StampedLines:
    """Takes a log that starts in the second of `position`, and returns the output that comes after it.

    The timestamps let a broken transfer go on where it was.
    """

    def __init__(self, position: Position) -> None:
        self._stamp, self._length = position
        self._known = position.length  # how much of that stamp's output is still to be passed over
        self._has_caught_up = not position.stamp
        self._line_start = b""
        self._is_in_line = False
        self._keeps_line = False
        self._unstamped = b""

    @property
    def position(self) -> Position:
        return Position(self._stamp, self._length)

    @property
    def complaint(self) -> str:
        """The kubelet reports some errors as a log without stamps."""
        return (self._line_start or self._unstamped).decode(errors="replace").strip()

    def feed(self, chunk: bytes) -> bytes:
        data, self._line_start = self._line_start + chunk, b""
        output, at = [], 0
        while at < len(data):
            end = data.find(b"\n", at) + 1 or len(data)
            ends_line = data[end - 1] == ord("\n")
            if not self._is_in_line:
                if match := _STAMP.match(data, at):
                    at, self._unstamped = match.end(), b""
                    output.append(self._begin_line(match[1]))
                elif not ends_line and end - at < _LONGEST_STAMP:
                    self._line_start = data[at:]
                    break
                else:
                    self._keeps_line, self._unstamped = False, data[at : min(end, at + 300)]
            if self._keeps_line:
                passed = min(self._known, end - at)
                self._known -= passed
                self._length += end - at - passed
                output.append(data[at + passed : end])
            self._is_in_line, at = not ends_line, end
        return b"".join(output)

    def _begin_line(self, stamp: bytes) -> bytes:
        self._keeps_line = self._has_caught_up or stamp >= self._stamp
        if not self._keeps_line:
            return b""
        notice = b""
        if stamp != self._stamp:
            notice = b"" if self._has_caught_up else GAP
            self._stamp, self._length, self._known = stamp, 0, 0
        self._has_caught_up = True
        return notice


class LogCopies:
    """Each copy has a bookmark file, so that it goes on after a restart with nothing twice."""

    def __init__(self, api: Api, context: BackendContext) -> None:
        self._api = api
        self._context = context
        self._lock = threading.Lock()
        self._writers: dict[str, threading.Lock] = {}
        self._followed: dict[str, threading.Event] = {}
        self._closed = False

    def follow(self, job_id: str, pod: str, *, is_last_chance: bool = False) -> None:
        """Keeps the copy up to date in the background, if there is room."""
        with self._lock:
            limit = MOST_FOLLOWED_IN_ALL if is_last_chance else MOST_FOLLOWED
            if job_id in self._followed or len(self._followed) >= limit or self._closed:
                return
            done = self._followed[job_id] = threading.Event()
        problems = RepeatLog(logger, f"following the log of {pod}")
        keep_doing(partial(self._follow, job_id, pod, self._writer(job_id), done), problems, 1, done)

    def update(self, job_id: str, pod: str, *, wait: float = 0) -> bool:
        """Brings the copy up to date. False if another thread is still at it after `wait` seconds."""
        writer = self._writer(job_id)
        if not writer.acquire(timeout=wait):
            return False
        try:
            self._copy(job_id, pod)
        finally:
            writer.release()
        return True

    def stop_following(self, job_id: str) -> None:
        """A transfer that is under way goes on to its end."""
        with self._lock:
            if done := self._followed.pop(job_id, None):
                done.set()

    def forget(self, job_id: str) -> None:
        self.stop_following(job_id)
        self._writers.pop(job_id, None)
        self._bookmark_path(job_id).unlink(missing_ok=True)

    def close(self) -> None:
        self._closed = True
        for job_id in list(self._followed):
            self.stop_following(job_id)

    def _writer(self, job_id: str) -> threading.Lock:
        return self._writers.setdefault(job_id, threading.Lock())

    def _bookmark_path(self, job_id: str) -> Path:
        return self._context.folder / f"{job_id}.bookmark"

    def _follow(self, job_id: str, pod: str, writer: threading.Lock, done: threading.Event) -> None:
        try:
            with writer:
                if not done.is_set():
                    self._copy(job_id, pod, follow="true")
        except ControllerError as error:
            # A quiet step ends up here too. If it lasts, the final update reports it.
            logger.debug("Following the log of %s: %s", pod, error)

    def _copy(self, job_id: str, pod: str, **query: str) -> None:
        path = self._context.log_path(job_id)
        # This raises where they are unknown, so that no log is copied with them in it.
        secrets = self._context.own_secrets(self._context.job(job_id))
        # Line by line, so that nothing is held back at a line's end, where the bookmark goes.
        hidden = os.fsencode("\n".join(secrets.values())).splitlines()
        masker = Masker(hidden)
        with (
            os_errors_as(f"Cannot write {path}", "Make room in state_dir."),
            open(self._bookmark_path(job_id), "r+b", buffering=0, opener=_creating) as bookmark,
            open(path, "r+b", opener=_creating) as log,
        ):
            size, position = _read_bookmark(bookmark.read(), os.fstat(log.fileno()).st_size)
            if position.stamp:
                query["sinceTime"] = position.second
            lines, writer = StampedLines(position), LogWriter(log.fileno(), size)
            try:
                for chunk in self._api.stream(
                    f"{PODS}/{pod}/log", container=STEP_CONTAINER, timestamps="true", **query
                ):
                    if self._closed:
                        raise TransientError("The controller is closing.")
                    if output := lines.feed(chunk):
                        # The bookmark stays before a cut, so what an earlier copy put after it goes.
                        log.truncate(writer.size)
                        writer.write(masker.feed(output))
                        if not writer.is_cut and (not hidden or output.endswith(b"\n")):
                            mark = b"%d %b %d" % (writer.size, *lines.position)
                            os.pwrite(bookmark.fileno(), mark.ljust(_BOOKMARK_BYTES), 0)
                writer.write(masker.finish())
            finally:
                writer.finish()
        if lines.complaint:
            raise ControllerError(f"The node says: {lines.complaint}")


def _creating(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_CREAT, 0o666)


def _read_bookmark(mark: bytes, log_size: int) -> tuple[int, Position]:
    """Without a bookmark that fits the log, as after a power cut, the copy starts again."""
    with suppress(ValueError):
        size, stamp, length = mark.split()
        if int(size) <= log_size:
            return int(size), Position(stamp, int(length))
    return 0, Position()
