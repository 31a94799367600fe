"""Gets one conda environment into the cache."""

import base64
import threading
import time
import zlib
from functools import partial

from job_controller.backend import CondaEnvironment, ControllerError
from job_controller.conda import BUILDS_AT_ONCE, build_failure, environment_key
from job_controller.micromamba import fetched_micromamba, micromamba_sum
from job_controller_agent.login.cache_environments import (
    Environment,
    MissingEnvironment,
    find_environment,
    keep_micromamba,
    start_build,
)
from job_controller_agent.login.tasks import Task
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.store import Store
from job_controller_batch.staging.cache.tasks import Filling, Jobs

TRUST_SECONDS = 600


class Builds:
    """What those of one backend share."""

    def __init__(self) -> None:
        self.turns = threading.Semaphore(BUILDS_AT_ONCE)
        self.trusted_until: dict[str, float] = {}
        """By key. Until then, nobody looks again whether it has all its files."""


class Build(Filling[Environment]):
    def __init__(
        self, store: Store, locks: Locks, all_: Builds, wanted: CondaEnvironment, jobs: Jobs
    ) -> None:
        super().__init__(store, locks, jobs)
        self._all = all_
        self._wanted = wanted
        self._key = environment_key(wanted)

    def look(self) -> Environment | None:
        found = self._find()
        return found if isinstance(found, Environment) else None

    def complete(self, closing: threading.Event) -> Environment:
        with self._all.turns:
            while isinstance(found := self._find(), MissingEnvironment):
                sha256 = found.lacks_micromamba_for and self._send_micromamba(found.lacks_micromamba_for)
                if errors := self._run(found.lock, partial(self._start, sha256), closing):
                    raise self._failure(errors.rstrip().removesuffix("exit code 1"))
        return found

    def _find(self) -> Environment | MissingEnvironment:
        thorough = time.monotonic() > self._all.trusted_until.get(self._key, -1)
        found = self._store.call(find_environment, self._key, thorough, self._holder, self._jobs())
        if thorough and isinstance(found, Environment):
            self._all.trusted_until[self._key] = time.monotonic() + TRUST_SECONDS
        return found

    def _start(self, sha256: str, task: Task) -> None:
        self._store.call(start_build, task, self._wanted["label"], self._wanted["files"], sha256)

    def _send_micromamba(self, machine: str) -> str:
        sha256 = micromamba_sum(machine)
        if not self._store.call(keep_micromamba, sha256):
            self.doing = "sending micromamba"
            packed = base64.b64encode(zlib.compress(fetched_micromamba(machine).read_bytes(), 1)).decode()
            if not self._store.call(keep_micromamba, sha256, packed):
                raise self._failure("micromamba did not arrive whole")
        return sha256

    def _failure(self, words: str) -> ControllerError:
        return build_failure(self._wanted, self._store.cluster.settings.machine, words)
