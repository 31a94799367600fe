"""Queues of jobs that are worked off in batches, each on a thread of its own."""

import logging
import threading
import time
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from job_controller.core.repeats import RepeatLog

Key = TypeVar("Key", bound=Hashable)

BATCH_LIMIT = 1000
PAUSE_AFTER_A_FAULT = 1.0

logger = logging.getLogger(__name__)


class Pace(NamedTuple):
    """A batch starts once no job has joined it for `quiet` seconds, after `longest`, or once it is full."""

    quiet: float = 0
    longest: float = 0
    size: int = BATCH_LIMIT


@dataclass
class _Lane:
    thread: threading.Thread
    changed: threading.Condition
    due: dict[str, float] = field(default_factory=dict)
    last_arrival: float = 0


class Lanes(Generic[Key]):
    """A lane and its thread exist only while it has work."""

    def __init__(self, work: Callable[[Key, list[str]], None], pace: Callable[[Key], Pace]) -> None:
        self._work = work
        self._pace = pace
        self._lock = threading.Lock()
        self._lanes: dict[Key, _Lane] = {}
        self._closed = False

    def put(self, key: Key, job_id: str, delay: float = 0) -> None:
        with self._lock:
            if self._closed:
                return
            if (lane := self._lanes.get(key)) is None:
                thread = threading.Thread(target=self._run, args=(key,), name=f"lane {key}", daemon=True)
                thread.start()  # first, so that there is never a lane without its thread
                lane = self._lanes[key] = _Lane(thread, threading.Condition(self._lock))
            lane.last_arrival = time.monotonic()
            lane.due[job_id] = lane.last_arrival + delay
            lane.changed.notify()

    def close(self) -> Iterable[threading.Thread]:
        """Start no more batches. Returns the threads that may still be in one."""
        with self._lock:
            self._closed = True
            for lane in self._lanes.values():
                lane.changed.notify()
            return [lane.thread for lane in self._lanes.values()]

    def _run(self, key: Key) -> None:
        problems = RepeatLog(logger, f"lane {key}")
        while True:
            batch: list[str] = []
            try:
                if not (batch := self._next_batch(key)):
                    return
                self._work(key, batch)
            except Exception as error:
                problems.failed(repr(error), trace=error)
                for job_id in batch:
                    self.put(key, job_id)
                time.sleep(PAUSE_AFTER_A_FAULT)

    def _next_batch(self, key: Key) -> list[str]:
        with self._lock:
            lane = self._lanes[key]
            while lane.due and not self._closed:
                pause = min(lane.due.values()) - time.monotonic()
                if pause > 0:
                    lane.changed.wait(pause)
                    continue
                began, size = time.monotonic(), self._pace(key).size
                while not self._closed and len(lane.due) < size:
                    quiet, longest, size = self._pace(key)
                    if (pause := min(lane.last_arrival + quiet, began + longest) - time.monotonic()) <= 0:
                        break
                    lane.changed.wait(pause)
                # Jobs that were put off together come back together.
                horizon = time.monotonic() + 0.05
                batch = [job_id for job_id, due in lane.due.items() if due <= horizon][:size]
                for job_id in batch:
                    del lane.due[job_id]
                return batch
            del self._lanes[key]
            return []
