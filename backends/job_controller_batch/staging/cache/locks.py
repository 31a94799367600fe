"""Locks between controllers. A holder shows that it lives by counting; a waiter times the silence itself."""

import itertools
import threading
import time
import uuid
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from job_controller.backend import ControllerError
from job_controller_agent.login.cache import beat, lock, unlock
from job_controller_batch.staging.cache.store import Store

BEATS_PER_LEASE = 6


class Hold(NamedTuple):
    holder: str
    names: list[str]


class Silences:
    """What one waiter has seen of some locks. A state is "HOLDER BEAT", or empty for a free lock."""

    def __init__(self, lease: float) -> None:
        self._lease = lease
        self._since: dict[str, tuple[str, float]] = {}

    def saw(self, name: str, state: str) -> None:
        if not state or state != self.state(name):
            self._since[name] = (state, time.monotonic())

    def state(self, name: str) -> str:
        return self._since.get(name, ("", 0))[0]

    def too_long(self, name: str) -> bool:
        return bool(self.state(name)) and time.monotonic() - self._since[name][1] > self._lease


class Locks:
    """Nothing here waits for a lock. Callers wait only while they hold none, so there is no deadlock."""

    def __init__(self, store: Store, owner: str, lease: float) -> None:
        """No two live objects have the same `owner`: a lock under that name that this one lacks is dead."""
        self._store = store
        self._prefix = f"{owner}_"
        self._lease = lease
        self._holding: set[str] = set()

    def silences(self) -> Silences:
        return Silences(self._lease)

    def take(self, holder: str, names: Collection[str], silences: Silences) -> list[str]:
        """Those that were free or whose holder is dead. The caller sees to the beats and the release."""
        dead = {name: silences.state(name) if self._is_dead(name, silences) else "" for name in names}
        for name, state in self._store.call(lock, holder, dead).items():
            if state and state == dead[name]:
                raise ControllerError(
                    f"The cache's lock locks/{name} is dead and cannot be removed. Remove it."
                )
            silences.saw(name, state)
        return [name for name in dead if silences.state(name).startswith(f"{holder} ")]

    @contextmanager
    def holding(self, names: Collection[str], silences: Silences) -> Iterator[Hold]:
        """Holds those that can be had now, which may be none."""
        hold = Hold(self._prefix + uuid.uuid4().hex[:12], list(names))
        ended = threading.Event()

        def beat_on() -> None:
            counts = itertools.count(1)
            while not ended.wait(self._lease / BEATS_PER_LEASE):
                with suppress(ControllerError):  # a holder that was robbed can publish nothing
                    self._store.call(beat, hold.holder, next(counts), hold.names)

        self._holding.add(hold.holder)
        try:
            hold.names[:] = self.take(hold.holder, names, silences)
            if hold.names:
                threading.Thread(target=beat_on, name="cache lock", daemon=True).start()
            yield hold
        finally:
            ended.set()
            self._holding.discard(hold.holder)
            if hold.names:
                with suppress(ControllerError):  # the lease ends it then
                    self._store.call(unlock, hold.holder, hold.names)

    def _is_dead(self, name: str, silences: Silences) -> bool:
        holder = silences.state(name).partition(" ")[0]
        if holder.startswith(self._prefix):
            return holder not in self._holding
        return silences.too_long(name)
