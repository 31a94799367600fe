"""Gets one image into the cache."""

import hashlib
import logging
import re
import threading
from functools import partial

from job_controller.backend import ControllerError
from job_controller.toolkit import Reference
from job_controller_agent.login.cache_images import Image, MissingImage, find_image, forget_tag
from job_controller_agent.login.pulls import Access, PullJob, start_pull, start_tag_check
from job_controller_agent.login.tasks import Task
from job_controller_agent.node.spec import SubmissionSpec, encode
from job_controller_batch import resources
from job_controller_batch.scheduler import BatchJob
from job_controller_batch.staging.cache.locks import Locks
from job_controller_batch.staging.cache.store import Store, digest_in
from job_controller_batch.staging.cache.tasks import Filling, Jobs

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


class Pull(Filling[Image]):
    def __init__(self, store: Store, locks: Locks, reference: Reference, jobs: Jobs) -> None:
        super().__init__(store, locks, jobs)
        self._reference = reference
        self._tag = f"tag-{hashlib.sha256(str(reference).encode()).hexdigest()}"
        self._outdated = "unknown"

    def look(self) -> Image | None:
        found = self._find()
        return found if isinstance(found, Image) else None

    def complete(self, closing: threading.Event) -> Image:
        while isinstance(found := self._find(), MissingImage):
            login = self._settings.login(self._reference.registry)
            if errors := self._run(found.lock, partial(self._start, found, login), closing):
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

    def _start(self, missing: MissingImage, login: tuple[str, str], task: Task) -> None:
        access = Access(login, self._job(task.holder))
        if missing.lock.startswith("tag-"):
            patience = self._store.cluster.settings.link_timeout
            self._store.call(
                start_tag_check, task, access, str(self._reference), missing.tag_record, patience
            )
        else:
            source = self._reference.at(digest_in(missing.lock))
            self._store.call(start_pull, task, access, str(source), str(self._reference))

    def _job(self, holder: str) -> PullJob | None:
        """It asks for what a step of the backend does."""
        cluster, folder = self._store.cluster, f"{self._store.place.folder}/work/{holder}/job"
        settings, scheduler = cluster.settings, cluster.scheduler
        if settings.is_carried:
            return None
        job = BatchJob(
            step_names=["pull"],
            token=holder[-12:],
            folder=folder,
            options=resources.default_options(settings, "pull"),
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
