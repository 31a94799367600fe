"""The cache as the backend uses it."""

import hashlib
import logging
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial

from job_controller.backend import BackendContext, CondaEnvironment, ControllerError, Job
from job_controller.conda import building, environment_key, no_environment
from job_controller.toolkit import parse_reference
from job_controller_agent.login.cache import release
from job_controller_agent.login.cache_environments import Environment, find_existing
from job_controller_agent.login.cache_images import Image
from job_controller_agent.login.cache_inputs import LargeFile
from job_controller_batch.cluster import Cluster
from job_controller_batch.staging.cache.builds import Build, Builds
from job_controller_batch.staging.cache.inputs import Delivery
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.pruning import CacheSnapshot
from job_controller_batch.staging.cache.pulls import Pull
from job_controller_batch.staging.cache.store import Store
from job_controller_batch.staging.cache.tasks import Jobs
from job_controller_batch.staging.cache.wanted import Wanted

__all__ = ["Cache", "Environment", "Image", "LargeFile"]

logger = logging.getLogger(__name__)


class Cache:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._store = Store(cluster)
        self._closing = context.closing
        self._machine = cluster.settings.machine
        owner = hashlib.sha256(f"{context.controller_id} {context.name}".encode()).hexdigest()[:20]
        self._locks = Locks(self._store, owner, self._store.settings.lock_lease)
        self._wanted = Wanted(self._store, context, self._grew)
        self._builds = Builds()
        self._trimming = threading.Lock()
        self._may_be_too_large = False

    def image(self, reference: str, jobs: Sequence[Job]) -> Image | None:
        """The image, with a reference for each job. None while it is being pulled: ask again."""
        parsed = parse_reference(reference)
        return self._wanted.get(str(parsed), partial(Pull, self._store, self._locks, parsed), jobs)

    def current_image(self, reference: str) -> Image:
        """What a step would get now. This waits for a pull, if the tag has moved."""
        with self._reference() as holder:
            return Pull(self._store, self._locks, parse_reference(reference), holder).complete(self._closing)

    def environment(self, wanted: CondaEnvironment, jobs: Sequence[Job]) -> Environment | str:
        """As `image`. While it is being built, a sentence on that."""
        if not wanted["files"]:
            return self._existing(wanted["label"])
        key = environment_key(wanted)
        found = self._wanted.get(key, partial(self._build, wanted), jobs)
        return found or building(wanted, self._machine, self._wanted.doing(key))

    def build_environment(self, wanted: CondaEnvironment, say: Callable[[str], None]) -> None:
        """Returns once the cache has it."""
        if not wanted["files"]:
            self._existing(wanted["label"])
            return
        with self._reference() as holder:

            def tell() -> Mapping[str, str]:
                if build.doing:
                    say(building(wanted, self._machine, build.doing))
                return holder()

            build = self._build(wanted, tell)
            if not build.look():
                say(building(wanted, self._machine, ""))
                build.complete(self._closing)
                self._may_be_too_large = True

    def deliver(
        self,
        files: Sequence[LargeFile],
        incoming: str,
        upload: Callable[[Sequence[bytes]], None],
        abandoned: Callable[[], bool],
    ) -> None:
        """Put each file at its path under `incoming`, and call `upload` for those that the cache lacks."""
        delivery = Delivery(self._store, self._locks, incoming, upload)
        try:
            delivery.run(files, abandoned)
        finally:
            if delivery.added:
                self._grew()

    def release(self, jobs: Sequence[Job]) -> None:
        """Drop the references of jobs in a final state."""
        self._wanted.release(jobs)
        self._trim()

    def close(self) -> None:
        self._wanted.close()

    @contextmanager
    def _reference(self) -> Iterator[Jobs]:
        """For the controller itself."""
        holder = {str(uuid.uuid4()): self._store.cluster.root}
        try:
            yield lambda: holder
        finally:
            self._store.call(release, list(holder))

    def _build(self, wanted: CondaEnvironment, jobs: Jobs) -> Build:
        return Build(self._store, self._locks, self._builds, wanted, jobs)

    def _existing(self, name: str) -> Environment:
        if found := self._store.cluster.call(find_existing, name):
            return found
        raise no_environment(name, self._machine)

    def _grew(self) -> None:
        threading.Thread(target=self._trim, kwargs={"grew": True}, name="trim cache", daemon=True).start()

    def _trim(self, *, grew: bool = False) -> None:
        """What is in use may keep the cache over its limit. Then each release tries again."""
        with self._trimming:
            self._may_be_too_large |= grew
            if not self._may_be_too_large:
                return
            limit = self._store.settings.max_size
            try:
                snapshot = CacheSnapshot(self._store)
                freed = sum(entry.size for entry in snapshot.prune(self._locks, limit))
                self._may_be_too_large = snapshot.size - freed > limit
            except ControllerError as error:
                if not self._closing.is_set():
                    logger.warning("The cache was not brought down to its limit. %s", error)
