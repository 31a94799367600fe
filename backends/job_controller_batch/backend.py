"""The backend for any batch system. A subclass gives it settings, which bring the scheduler."""

import logging
import os
import shlex
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import ClassVar

from job_controller.backend import (
    Backend,
    BackendContext,
    ControllerError,
    Job,
    JobSpec,
    LogPart,
    Report,
    State,
)
from job_controller.conda import environments_of
from job_controller.toolkit import Backoff, image_path, mapped_image, too_many_files
from job_controller_agent.login.data import image_facts, list_files
from job_controller_agent.login.jobs import read_log
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import workspace_key
from job_controller_batch.needs import Packing
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import JobAddress
from job_controller_batch.set_up.diagnosis import BatchDiagnosis
from job_controller_batch.set_up.discovery import BatchDiscovery
from job_controller_batch.set_up.inspector import BatchInspector
from job_controller_batch.set_up.login import BatchLogin
from job_controller_batch.set_up.upkeep import BatchUpkeep
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.cache.cache import Cache
from job_controller_batch.staging.disk_space import DiskSpace
from job_controller_batch.staging.left_results import BatchResultStore
from job_controller_batch.staging.mirror import Mirror
from job_controller_batch.steps.allocations.pool import AllocationPool
from job_controller_batch.steps.claims import withdraw
from job_controller_batch.steps.collector import Collector
from job_controller_batch.steps.releaser import Releaser
from job_controller_batch.steps.submit_once import SubmitOnce
from job_controller_batch.steps.submitter import Submitter
from job_controller_batch.steps.tracker import Tracker

REPAIR = Backoff(1, 5, factor=5)

logger = logging.getLogger(__name__)


class BatchBackend(
    Backend,
    BatchDiagnosis,
    BatchDiscovery,
    BatchLogin,
    BatchInspector,
    BatchUpkeep,
    BatchResultStore,
):
    features: ClassVar[Collection[str]] = ("no_container", "setup", "cluster_folders", "secrets", "conda")
    settings: BatchSettings

    def __init__(self, settings: BatchSettings, context: BackendContext) -> None:
        super().__init__(settings, context)
        self._cluster = Cluster(settings, context.controller_id)
        self._cache = Cache(self._cluster, context)
        self._tracker = Tracker(self._cluster, context, self._repair)
        self._disk_space = disk_space = DiskSpace(self._cluster)
        submit_once = SubmitOnce(self._cluster, context)
        self._allocations = AllocationPool(self._cluster, context, self._tracker, submit_once, disk_space)
        self._submitter = Submitter(
            self._cluster, self._cache, context, submit_once, self._allocations, disk_space
        )
        self._collector = Collector(self._cluster, context)
        self._releaser = Releaser(self._cluster, context, disk_space)
        self._transfers_prepared = False

    def validate(self, spec: JobSpec) -> Sequence[str]:
        resources.cvmfs_repositories(spec)
        if self.settings.pool_starts_container and spec.options.get("cluster_folders"):
            raise ControllerError(
                "With container: pool, the site chooses what a step sees. Leave out cluster_folders, "
                "or set container: apptainer."
            )
        if spec.conda and self.settings.is_carried:
            raise ControllerError(
                "`conda` needs nodes that see remote_root. Set shared_disk: true if they do, or use an image."
            )
        return resources.warnings(self.settings, spec)

    def describe(self, spec: JobSpec) -> str:
        request = resources.request_for(self.settings, spec)
        scheduler = self._cluster.scheduler
        line = shlex.join([scheduler.submit_program, *scheduler.options(request.needs)])
        return f"{line} (may be packed)" if request.is_packable else line

    def cure_for_waiting(self, spec: JobSpec) -> str:
        if self.settings.packing and self.settings.packing.linger:
            return ""
        settings = self.settings.model_copy(update={"packing": Packing(linger=60)})
        with suppress(ControllerError):  # the settings may have changed since a reused step ran
            if resources.request_for(settings, spec).lingers:
                return f"To wait only once, give the backend {self.context.name} `packing: {{linger: 60}}`."
        return ""

    def check(self) -> None:
        _ = self._cluster.layout  # logs in, finds the programs and makes remote_root
        self._cluster.link.prepare_route()  # rsync's own login

    def build_environments(self, spec: JobSpec, say: Callable[[str], None]) -> None:
        for wanted in () if self.settings.is_carried else environments_of(spec).values():
            self._cache.build_environment(wanted, say)

    def submit(self, jobs: Sequence[Job]) -> Iterable[Report]:
        with self._mirror(jobs[0].spec.workspace) as mirror:
            yield from self._submitter.submit(mirror, jobs)
        if self._cluster.was_reached:
            self._tracker.signals.expect_news()
            self._prepare_transfers()

    def observe(self, jobs: Sequence[Job]) -> Iterable[Report]:
        return self._allocations.observe(jobs)

    def collect(self, jobs: Sequence[Job]) -> Iterable[Report]:
        with self._mirror(jobs[0].spec.workspace) as mirror:
            yield from self._collector.collect(mirror, jobs)
        if self.settings.is_carried:
            self._tracker.ask_about_uncollected(jobs)

    def cancel(self, jobs: Sequence[Job]) -> None:
        """The tracker cancels again whatever the queue still shows, also jobs whose id is not known here."""
        submitted = {job.id: known for job in jobs if (known := BatchProgress.of(job)).token or known.shape}
        if not submitted:
            return
        unstarted = withdraw(self._cluster, [job for job in jobs if job.id in submitted], cancel=True)
        # An allocation stops a packed step itself, and goes on with the others.
        own = {job_id: each for job_id, each in submitted.items() if not each.packed}
        tasks = {
            job.id: JobAddress(
                progress.cluster, progress.token or "", progress.backend_job_id, progress.batch_name
            )
            for job in jobs
            if (progress := own.get(job.id)) and progress.backend_job_id
        }
        complaint = self._cluster.client.cancel(tasks.values())
        gone = set() if complaint else unstarted & tasks.keys()
        self._tracker.take_in_cancels({job_id: job_id in gone for job_id in own})
        self._tracker.signals.expect_news()

    def list_files(self, pattern: str, *, deep: bool, limit: int) -> Mapping[str, str]:
        cluster, seconds = self._cluster, self.settings.command_timeout
        found = cluster.call(list_files, pattern, cluster.root, seconds, deep=deep, limit=limit)
        if len(found) > limit:
            raise too_many_files(pattern, limit)
        return found

    def has_same_image(self, job: Job) -> bool:
        """The node has noted the file's path, size and mtime. A file that was carried there is a copy."""
        ran, name = job.progress.image or "", mapped_image(job.spec.image, self.settings.image_map)
        path, size, mtime_ns = ran.rsplit(" ", 2)
        if not (wanted := image_path(name, job.spec.workspace)):
            entry = os.path.basename(os.path.dirname(path))
            return "/entries/" not in path or f"/{entry}/" in self._cache.current_image(name).path
        if wanted.startswith(f"{job.spec.workspace}/"):
            return True  # it counts as a file that the step names
        size_now, mtime_now, age = self._cluster.call(image_facts, wanted, self.settings.command_timeout / 2)
        has_its_time = self.settings.is_carried or mtime_now // 10**9 == int(mtime_ns) // 10**9
        return size_now == int(size) and has_its_time and age > time.time() - job.times[State.ACCEPTED]

    def read_log(self, job: Job, offset: int, length: int) -> LogPart:
        if self.context.log_path(job.id).exists() or not job.progress.backend_job_id:
            return super().read_log(job, offset, length)
        folder, first_try = self._cluster.layout.folder_of(job), BatchProgress.of(job).first_try
        return LogPart(*self._cluster.call(read_log, folder, first_try, offset, length))

    def release(self, jobs: Sequence[Job]) -> None:
        self._releaser.release_on_cluster(jobs)
        self._cache.release(jobs)
        self._tracker.forget({job.id for job in jobs})
        self._allocations.take_up(jobs)
        self._releaser.release_in_workspace(jobs)

    @property
    def leave_patterns(self) -> Sequence[str]:
        return self.settings.leave_on_cluster

    def remove_deleted(self, workspace: str) -> None:
        with self._mirror(workspace) as mirror:
            mirror.remove_deleted()

    def origin(self, workspace: str) -> str:
        return workspace_key(workspace, self.context.controller_id)

    def close(self) -> None:
        self._allocations.close()
        self._disk_space.close()
        self._cache.close()
        self._cluster.close()

    def _prepare_transfers(self) -> None:
        """rsync logs in while the first jobs wait in the queue, and not once their results do."""

        def log_in() -> None:
            with suppress(ControllerError):  # the first transfer reports it
                self._cluster.link.prepare_route()

        if not self._transfers_prepared:
            self._transfers_prepared = True
            threading.Thread(target=log_in, name="log in", daemon=True).start()

    @contextmanager
    def _mirror(self, workspace: str) -> Iterator[Mirror]:
        with self.context.workspace(workspace) as store:
            make = partial(Mirror, self._cluster, self._cache, self.context, workspace, store)
            yield store.attached((self.context.name, workspace), make)

    def _repair(self, workspace: str) -> None:
        def stage_in() -> None:
            with self._mirror(workspace) as mirror:
                mirror.stage_in(self.context.closing.is_set)

        def keep_trying() -> None:
            try:
                REPAIR.call(
                    stage_in,
                    tries=3,
                    retry_if=lambda error: isinstance(error, ControllerError),
                    stop=self.context.closing,
                )
            except ControllerError as error:
                logger.info("Cannot repair the mirror of %s. %s", workspace, error)

        threading.Thread(target=keep_trying, name="repair", daemon=True).start()
