"""scripts/login/cache*.sh: the cache's locks, entries, inputs and images."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from job_controller_batch.link.shell import Argument, Shell
from job_controller_batch.login_node.times import as_seconds

SLOWEST_DISK = 5_000_000  # bytes a second


class CachedInput(NamedTuple):
    entry: str
    mode: int
    size: int
    mtime_ns: int
    path: bytes

    def record(self) -> bytes:
        mtime = as_seconds(self.mtime_ns)
        return f"{self.entry} {self.mode & 0o7777:o} {mtime} ".encode() + self.path + b"\0"


class FoundImage(NamedTuple):
    entry: str
    workdir_as_json: str


class MissingImage(NamedTuple):
    lock: str
    tag_record: str


class Task(NamedTuple):
    """Work that goes on by itself on the login node, under a lock."""

    holder: str
    lock: str
    login: tuple[str, str]
    tick: float
    lease: float
    timeout: float


class Followed(NamedTuple):
    lock_state: str
    errors: str


class SurveyRecord(NamedTuple):
    kind: str
    path: str
    value: str
    account: str


class CacheOperations:
    """A lock's state is "HOLDER BEAT", or empty if the lock is free."""

    def __init__(self, shell: Shell, folder: Callable[[], str], group: str, command_timeout: float) -> None:
        self._shell = shell
        self._folder = folder
        self._group = group
        self._command_timeout = command_timeout

    def lock(self, holder: str, dead_states: Mapping[str, str]) -> dict[str, str]:
        """Tries each lock once, and breaks one that is in the given state. Returns their states."""
        states = self._call("cache_lock", holder, *chain(*dead_states.items())).decode().splitlines()
        return dict(zip(dead_states, states, strict=True))

    def beat(self, holder: str, beat: int, names: Iterable[str]) -> None:
        self._call("cache_beat", holder, beat, *names)

    def unlock(self, holder: str, names: Iterable[str]) -> None:
        self._call("cache_unlock", holder, *names)

    def survey(self) -> list[SurveyRecord]:
        fields = iter(map(os.fsdecode, self._call("cache_survey").split(b"\0")))
        return [SurveyRecord(*record) for record in zip(fields, fields, fields, fields, strict=False)]

    def sweep(self, minutes: int) -> None:
        self._call("cache_sweep", minutes)

    def evict(self, holder: str, entry: str, ended_references: Mapping[str, str]) -> bool:
        """Takes each reference's mtime, and spares the entry if one has been renewed or added."""
        return bool(self._call("cache_evict", holder, entry, *chain(*ended_references.items())))

    def place_files(self, incoming: str, jobs_folder: str, inputs: Sequence[CachedInput]) -> list[bool]:
        """For each, whether the cache had it."""
        digits = self._call_with("cache_place_files", inputs, incoming, jobs_folder).decode()
        return [digit == "1" for digit in digits]

    def add_files(self, incoming: str, jobs_folder: str, inputs: Sequence[CachedInput], holder: str) -> None:
        self._call_with("cache_add_files", inputs, incoming, jobs_folder, holder)

    def find_image(
        self, name: str, lifetime: float | None, outdated: str, pin: str, job_folders: Mapping[str, str]
    ) -> FoundImage | MissingImage:
        """The jobs get references to what is found. With no `lifetime`, a tag's record is made young."""
        age = "renew" if lifetime is None else math.ceil(lifetime)
        answer = self._call("cache_find_image", name, age, outdated, pin, *chain(*job_folders.items()))
        verdict, name, text = answer.decode(errors="replace").split("\0")
        return FoundImage(name, text) if verdict == "ready" else MissingImage(name, text)

    def start_tag_check(self, task: Task, source: str, outdated: str, patience: float) -> None:
        self._start(task, "cache_check_tag", source, outdated, math.ceil(patience))

    def start_pull(self, task: Task, source: str, label: str) -> None:
        self._start(task, "cache_pull", source, label)

    def follow(self, lock: str, holder: str) -> Followed:
        """Tells the task that it is still wanted."""
        state, _, errors = self._call("cache_follow", lock, holder).decode(errors="replace").partition("\n")
        return Followed(state, errors)

    def forget_tag(self, name: str) -> None:
        self._call("cache_forget_tag", name)

    def release(self, job_ids: Iterable[str]) -> None:
        self._call("cache_release", *job_ids)

    def _start(self, task: Task, *work: Argument) -> None:
        times = (f"{task.tick:.3f}", str(math.ceil(task.lease)), str(math.ceil(task.timeout)))
        self._call("cache_start_task", *task.login, task.holder, task.lock, *times, *work)

    def _call_with(self, function: str, inputs: Sequence[CachedInput], *arguments: str) -> bytes:
        records = (item.record() for item in inputs)
        return self._call(
            function, *arguments, data=b"".join(records), size=sum(item.size for item in inputs)
        )

    def _call(self, function: str, *arguments: Argument, data: bytes = b"", size: int = 0) -> bytes:
        """`size` is the number of bytes that the function may have to read."""
        timeout = 2 * self._command_timeout + size / SLOWEST_DISK
        place = (self._folder(), self._group)
        return self._shell.call(
            "use the cache", "in_cache", *place, function, *arguments, data=data, timeout=timeout
        )
