"""The cache as the backend uses it."""

import hashlib
import logging
import threading
import uuid
from collections.abc import Callable, Sequence

from job_controller.backend import BackendContext, ControllerError, Job
from job_controller.toolkit import parse_reference
from job_controller_agent.login.cache_images import Image, release_images
from job_controller_agent.login.cache_inputs import LargeFile
from job_controller_batch.cluster import Cluster
from job_controller_batch.staging.cache.images import Images
from job_controller_batch.staging.cache.inputs import Delivery
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.pruning import CacheSnapshot
from job_controller_batch.staging.cache.pulls import Pull
from job_controller_batch.staging.cache.store import Store

__all__ = ["Cache", "Image", "LargeFile"]

logger = logging.getLogger(__name__)


class Cache:
    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._store = Store(cluster)
        self._closing = context.closing
        owner = hashlib.sha256(f"{context.controller_id} {context.name}".encode()).hexdigest()[:20]
        self._locks = Locks(self._store, owner, self._store.settings.lock_lease)
        self._images = Images(self._store, self._locks, context, self._grew)
        self._trimming = threading.Lock()
        self._may_be_too_large = False

    def image(self, reference: str, jobs: Sequence[Job]) -> Image | None:
        """The image, with a reference for each job. None while it is being pulled: ask again."""
        return self._images.get(parse_reference(reference), jobs)

    def current_image(self, reference: str) -> Image:
        """What a step would get now. This waits for a pull, if the tag has moved."""
        holder = {str(uuid.uuid4()): self._store.cluster.root}
        try:
            return Pull(self._store, self._locks, parse_reference(reference), lambda: holder).complete(
                self._closing
            )
        finally:
            self._store.call(release_images, list(holder))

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
        self._images.release(jobs)
        self._trim()

    def close(self) -> None:
        self._images.close()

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
