"""The Slurm backend. docs/staging.md follows a step through it."""

import logging
import shlex
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from job_controller.backend import (
    Backend,
    BackendContext,
    ControllerError,
    Job,
    JobSpec,
    LogPart,
    Report,
    State,
    TransientError,
)
from job_controller.toolkit import Backoff
from job_controller_slurm import resources, retries, slurm
from job_controller_slurm.cache.cache import Cache
from job_controller_slurm.cache.upkeep import SlurmUpkeep
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.collector import Collector, publication_note, withdraw
from job_controller_slurm.janitor import Janitor
from job_controller_slurm.mirror import Mirror
from job_controller_slurm.set_up.diagnosis import SlurmDiagnosis
from job_controller_slurm.set_up.discovery import SlurmDiscovery
from job_controller_slurm.set_up.login import SlurmLogin
from job_controller_slurm.set_up.lookout import SlurmLookout
from job_controller_slurm.settings import SlurmSettings
from job_controller_slurm.staging_folder import StagingFolder
from job_controller_slurm.submitter import Submitter
from job_controller_slurm.tracker import Tracker

REPAIR = Backoff(1, 5, factor=5)

logger = logging.getLogger(__name__)


class SlurmBackend(Backend, SlurmDiagnosis, SlurmDiscovery, SlurmLogin, SlurmLookout, SlurmUpkeep):
    settings_type = SlurmSettings
    settings: SlurmSettings

    def __init__(self, settings: SlurmSettings, context: BackendContext) -> None:
        super().__init__(settings, context)
        self._cluster = Cluster(settings, context.controller_id)
        self._cache = Cache(self._cluster, context)
        self._submitter = Submitter(self._cluster, self._cache, context)
        self._tracker = Tracker(self._cluster, context, self._repair)
        self._collector = Collector(self._cluster, context)
        self._janitor = Janitor(self._cluster)
        self._transfers_prepared = False

    def validate(self, spec: JobSpec) -> Sequence[str]:
        resources.request_for(self.settings, spec)
        resources.cvmfs_repositories(spec)
        return resources.warnings(self.settings, spec)

    def describe(self, spec: JobSpec) -> str:
        request = resources.request_for(self.settings, spec)
        return shlex.join(["sbatch", *request.sbatch_options()]) + " (may be packed)" * request.is_packable

    def check(self) -> None:
        _ = self._cluster.layout  # logs in, finds the programs and makes remote_root
        self._cluster.link.openssh.client_command()  # rsync's own login

    def submit(self, jobs: Sequence[Job]) -> Iterable[Report]:
        with self._mirror(jobs[0].spec.workspace) as mirror:
            self._submitter.submit(mirror, jobs)
        if self._cluster.was_reached:
            self._tracker.signals.expect_news()
            self._prepare_transfers()
        return ()

    def observe(self, jobs: Sequence[Job]) -> Iterable[Report]:
        return self._tracker.observe(jobs)

    def collect(self, jobs: Sequence[Job]) -> Iterable[Report]:
        with self._mirror(jobs[0].spec.workspace) as mirror:
            yield from self._collector.collect(mirror, jobs)

    def cancel(self, jobs: Sequence[Job]) -> None:
        """The tracker cancels again whatever the queue still shows, also jobs whose id is not known here."""
        if jobs := [job for job in jobs if job.details.get("token")]:
            unstarted = withdraw(self._cluster, jobs, cancel=True)
            # An allocation stops a packed step itself, and goes on with the others.
            own = [job for job in jobs if not job.details["packed"]]
            tasks = {
                j.id: (j.details["cluster"], j.details["backend_job_id"])
                for j in own
                if j.details.get("backend_job_id")
            }
            gone = unstarted & tasks.keys() if slurm.cancel(self._cluster, tasks.values()) else set()
            self._tracker.take_in_cancels({job.id: job.id in gone for job in own})
            self._tracker.signals.expect_news()

    def read_log(self, job: Job, offset: int, length: int) -> LogPart:
        if self.context.log_path(job.id).exists() or not job.details.get("backend_job_id"):
            return super().read_log(job, offset, length)
        answer = self._cluster.shell.call(
            "read the log",
            "read_log",
            self._cluster.layout.folder_of(job),
            retries.first_try(job),
            offset,
            length,
        )
        size, _, data = answer.partition(b"\n")
        return LogPart(data[: max(0, int(size) - offset)], int(size))

    def release(self, jobs: Sequence[Job]) -> None:
        if staged := [job for job in jobs if job.details.get("has_folder")]:
            self._release_folders(staged)
        self._cache.release(jobs)
        self._tracker.signals.forget(job.id for job in jobs)
        stuck = []
        for job in staged:
            if not job.details.get("unfetched"):
                with self.context.workspace(job.spec.workspace) as store, store.lock:
                    store.index.set_note(publication_note(job.id), "")
                    if not StagingFolder(job.spec.workspace, job.id).remove():
                        stuck.append(job.id)
        if stuck:
            raise TransientError("A job's staging folder in the workspace cannot be removed yet.")

    def close(self) -> None:
        self._janitor.close()
        self._cache.close()
        self._cluster.close()

    def _prepare_transfers(self) -> None:
        """rsync logs in while the first jobs wait in the queue, and not once their results do."""

        def log_in() -> None:
            with suppress(ControllerError):  # the first transfer reports it
                self._cluster.link.openssh.client_command()

        if not self._transfers_prepared:
            self._transfers_prepared = True
            threading.Thread(target=log_in, name="log in", daemon=True).start()

    def _release_folders(self, jobs: Sequence[Job]) -> None:
        layout = self._cluster.layout
        fates = []
        for job in jobs:
            never_ran = job.state is State.STOPPED and job.details.get("has_started") is False
            is_done_with = job.state is State.FINISHED or never_ran or not job.details.get("token")
            fate = "keep" if job.details.get("unfetched") else "trash" if is_done_with else "expire"
            fates += [fate, layout.folder_of(job)]
        in_use = {job.details.get("token") for job in self.context.live_jobs()}
        for token in {job.details.get("token") for job in jobs} - in_use - {None}:
            fates += ["trash", layout.submission(str(token))]
        # Allocations that are still in the queue have nothing left to do.
        spent = [j.details for j in jobs if j.details.get("packed") and j.details["token"] not in in_use]
        allocations = [(d["cluster"], d["allocation"]) for d in spent if d.get("allocation")]
        slurm.cancel(self._cluster, allocations, only_pending=True)
        arguments = (layout.trash, layout.expiring, round(self.settings.keep_failed), layout.signals)
        self._cluster.shell.call("clean up", "release_jobs", *arguments, *fates)
        self._janitor.wake()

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
