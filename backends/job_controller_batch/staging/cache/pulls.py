"""Gets one image into the cache: starts tasks on the login node, or waits for another's."""

import hashlib
import logging
import re
import threading
import uuid
from collections import Counter
from collections.abc import Callable, Mapping

from job_controller.backend import ControllerError, JobSpec, TransientError
from job_controller.toolkit import Backoff, Reference
from job_controller_agent.login.cache import unlock
from job_controller_agent.login.cache_images import Image, MissingImage, find_image, forget_tag
from job_controller_agent.login.pulls import PullJob, Task, follow, start_pull, start_tag_check
from job_controller_agent.node.spec import SubmissionSpec, encode
from job_controller_batch import resources
from job_controller_batch.scheduler import BatchJob
from job_controller_batch.staging.cache.locks import BEATS_PER_LEASE, Locks
from job_controller_batch.staging.cache.store import PIN_PREFIX, Store, digest_in

MOST_STARTS = 3
FIRST_PAUSE, LONGEST_PAUSE = 0.05, 2.0
_REFUSAL = re.compile(r"(manifest|name)[ _]unknown|unauthorized|denied|invalid username", re.IGNORECASE)
_NO_ACCESS = re.compile(
    r"unauthorized|access .*denied|authentication required|invalid username", re.IGNORECASE
)

_JOB_SCRIPT = b"""#!/usr/bin/env bash
trap : TERM
status=0
bash "$1/boot" "$@" >"$1/errors" 2>&1 || status=$?
echo "$status" >"$1/ended"
"""

logger = logging.getLogger(__name__)


class Pull:
    """`jobs` gives the folder of each job that wants the image, by its id. Those jobs get references."""

    def __init__(
        self, store: Store, locks: Locks, reference: Reference, jobs: Callable[[], Mapping[str, str]]
    ) -> None:
        self._store = store
        self._settings = store.settings
        self._locks = locks
        self._silences = locks.silences()
        self._reference = reference
        self._tag = f"tag-{hashlib.sha256(str(reference).encode()).hexdigest()}"
        self._jobs = jobs
        self._outdated = "unknown"
        self._holder = ""
        self._starts: Counter[str] = Counter()
        self._tick = min(self._settings.lock_lease / BEATS_PER_LEASE, LONGEST_PAUSE)

    def look(self) -> Image | None:
        found = self._find()
        return found if isinstance(found, Image) else None

    def complete(self, closing: threading.Event) -> Image:
        while isinstance(found := self._find(), MissingImage):
            holder = f"{PIN_PREFIX}{uuid.uuid4().hex}"
            login = self._settings.login(self._reference.registry)
            if self._locks.take(holder, [found.lock], self._silences):
                self._start(holder, found, login)
            if errors := self._follow(found.lock, holder, closing):
                return self._despite(registry_words(errors, login[1]), found)
        return found

    def _find(self, *, renew: bool = False) -> Image | MissingImage:
        name = f"image-{self._reference.digest}" if self._reference.digest else self._tag
        lifetime = None if renew else self._settings.tag_lifetime
        found = self._store.call(find_image, name, lifetime, self._outdated, self._holder, self._jobs())
        if isinstance(found, Image):
            return found
        if found.lock.startswith("tag-"):
            self._outdated = found.tag_record
        elif self._outdated == "unknown":
            self._outdated = ""  # the tag may grow old during the pull
        return found

    def _start(self, holder: str, missing: MissingImage, login: tuple[str, str]) -> None:
        self._starts[missing.lock] += 1
        if self._starts[missing.lock] > MOST_STARTS:
            self._store.call(unlock, holder, [missing.lock])
            raise self._failure(
                f"it was cut short {MOST_STARTS} times. See if the login node kills such work"
            )
        self._holder = holder
        settings = self._settings
        task = Task(
            holder,
            missing.lock,
            login,
            self._tick,
            settings.lock_lease,
            settings.pull_timeout,
            self._job(holder),
        )
        if missing.lock.startswith("tag-"):
            patience = self._store.cluster.settings.link_timeout
            self._store.call(start_tag_check, task, str(self._reference), missing.tag_record, patience)
        else:
            source = self._reference.at(digest_in(missing.lock))
            self._store.call(start_pull, task, str(source), str(self._reference))

    def _job(self, holder: str) -> PullJob | None:
        """It asks for what a step of the backend does."""
        cluster, folder = self._store.cluster, f"{self._store.place.folder}/work/{holder}/job"
        settings, scheduler = cluster.settings, cluster.scheduler
        if settings.is_carried:
            return None
        step = JobSpec(name="pull", workspace="/", image="", command="")
        job = BatchJob(
            step_names=[step.name],
            token=holder[-12:],
            folder=folder,
            options=scheduler.options(resources.request_for(settings, step).needs),
            script=_JOB_SCRIPT,
            arguments=(folder, str(round(settings.sync_timeout))),
            may_requeue=False,
        )
        spec = SubmissionSpec(
            container=settings.container, setup=settings.setup, node_scratch=settings.node_scratch
        )
        files = {f"{folder}/boot": cluster.batch_script("node.pull"), f"{folder}/spec": encode(spec)}
        ways = (scheduler.submission(job, plain=plain) for plain in (False, True))
        return PullJob(folder, [({**files, **way.files}, list(way.command)) for way in ways])

    def _follow(self, lock: str, holder: str, closing: threading.Event) -> str:
        """Waits until the lock is free or dead. Returns the errors of this holder's task, if it failed."""
        pauses = Backoff(FIRST_PAUSE, self._tick, factor=1.2).pauses()
        while not closing.wait(next(pauses)) and self._jobs():
            state, errors = self._store.call(follow, lock, holder)
            self._silences.saw(lock, state)
            if errors or not state or self._silences.too_long(lock):
                return errors
        raise TransientError(f"The pull of {self._reference} was given up.")

    def _despite(self, words: str, missing: MissingImage) -> Image:
        """A registry that is down does not stop steps whose image is here. One that says no does."""
        if not missing.lock.startswith("tag-"):
            if self._reference.tag:
                # The registry may have dropped the digest that the tag stood for.
                self._store.call(forget_tag, self._tag)
        elif not _REFUSAL.search(words) and isinstance(found := self._find(renew=True), Image):
            logger.warning(
                "The cached %s is used, since its tag cannot be checked: %s", self._reference, words
            )
            return found
        raise self._failure(words)

    def _failure(self, words: str) -> ControllerError:
        reference, host = self._reference, self._store.cluster.settings.machine
        cure = "Check the image's name, and that the login node reaches the registry."
        if _NO_ACCESS.search(words):
            cure = f"Check the image's name, and the login for {reference.registry} in cache.registries."
        return ControllerError(f"Cannot pull {reference} on {host}: {words}. {cure}")


def registry_words(errors: str, password: str) -> str:
    """The cause, out of what a failed task printed. Its last line is the exit code."""
    if password:
        errors = errors.replace(password, "***")
    *lines, exit_code = [line.strip() for line in errors.splitlines() if line.strip()]
    causes = [
        line.removeprefix("FATAL:").strip() for line in lines if not line.startswith(("INFO:", "WARNING:"))
    ]
    return " ".join(causes[-6:]).rstrip(".") or exit_code
