"""Gets one entry into the cache: starts tasks on the login node, or waits for another's."""

import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Generic, TypeVar

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import Backoff
from job_controller_agent.login.cache import unlock
from job_controller_agent.login.tasks import Task, follow
from job_controller_batch.staging.cache.locks import BEATS_PER_LEASE, Locks
from job_controller_batch.staging.cache.store import PIN_PREFIX, Store

MOST_STARTS = 3
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0

Jobs = Callable[[], Mapping[str, str]]
"""Gives the folder of each job that wants the entry, by its id. Those jobs get references."""
Found = TypeVar("Found")


class Filling(ABC, Generic[Found]):
    def __init__(self, store: Store, locks: Locks, jobs: Jobs) -> None:
        self._store = store
        self._settings = store.settings
        self._locks = locks
        self._silences = locks.silences()
        self._jobs = jobs
        self._holder = ""
        self._starts: Counter[str] = Counter()
        self._tick = min(self._settings.lock_lease / BEATS_PER_LEASE, LONGEST_PAUSE)
        self.doing = ""
        """What the task last said that it does."""

    @abstractmethod
    def look(self) -> Found | None: ...

    @abstractmethod
    def complete(self, closing: threading.Event) -> Found: ...

    @abstractmethod
    def _failure(self, words: str) -> ControllerError: ...

    def _run(self, lock: str, start: Callable[[Task], None], closing: threading.Event) -> str:
        """Starts a task if the lock is free, and waits until it is free or dead. Returns its errors."""
        holder, settings = f"{PIN_PREFIX}{uuid.uuid4().hex}", self._settings
        if self._locks.take(holder, [lock], self._silences):
            self._starts[lock] += 1
            if self._starts[lock] > MOST_STARTS:
                self._store.call(unlock, holder, [lock])
                raise self._failure(
                    f"it was cut short {MOST_STARTS} times. See if the login node kills such work"
                )
            self._holder = holder
            start(Task(holder, lock, self._tick, settings.lock_lease, settings.pull_timeout))
        pauses = Backoff(FIRST_PAUSE, self._tick, factor=1.2).pauses()
        while not closing.wait(next(pauses)) and self._jobs():
            state, self.doing, errors = self._store.call(follow, lock, holder)
            self._silences.saw(lock, state)
            if errors or not state or self._silences.too_long(lock):
                return errors
        raise TransientError("No step waits for it any more.")
