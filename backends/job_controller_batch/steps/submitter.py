"""Gets steps ready for the scheduler: their images, their inputs and their files."""

import math
import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from typing import TypeVar

from job_controller.backend import (
    BackendContext,
    ControllerError,
    Event,
    Job,
    Report,
    Secrets,
    State,
    TransientError,
)
from job_controller.staging import Tree, infer_workdir
from job_controller.toolkit import image_path, mapped_image
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.layout import Layout
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import BatchJob
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.cache.cache import Cache, Image
from job_controller_batch.staging.disk_space import DiskSpace, is_lack_of_room
from job_controller_batch.staging.mirror import Mirror, StagedIn
from job_controller_batch.steps.carrying import Carrying
from job_controller_batch.steps.job_files import Files, Step, submission_files, wrapper
from job_controller_batch.steps.lingering.dispatcher import Dispatcher
from job_controller_batch.steps.lingering.placer import Batch, Placer
from job_controller_batch.steps.staged_steps import staged_report
from job_controller_batch.steps.submit_once import SubmitOnce

Item = TypeVar("Item")
Key = TypeVar("Key")


class Submitter:
    def __init__(
        self, cluster: Cluster, cache: Cache, context: BackendContext, dispatcher: Dispatcher
    ) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._cache = cache
        self._context = context
        self._submit_once = SubmitOnce(cluster, context)
        self._carrying = Carrying(cluster, context)
        self._disk_space = DiskSpace(cluster)
        self._placer = Placer(cluster, context, self._submit_once, dispatcher)

    def submit(self, mirror: Mirror, jobs: Sequence[Job]) -> None:
        """Records its reports itself, since each has to be on disk before the next submission."""
        try:
            for token, group in _grouped(jobs, lambda job: BatchProgress.of(job).token).items():
                if token:
                    self._context.record(self._submit_once.recall(token, group))
            if fresh := self._still_fresh(jobs):
                self._submit_fresh(mirror, fresh)
        except TransientError:
            raise
        except ControllerError as error:
            if isinstance(error, LoginRefused) and self._cluster.was_reached:
                raise TransientError(str(error)) from error
            reason = (
                self._disk_space.make_or_explain(mirror.key, jobs, error)
                if is_lack_of_room(error)
                else str(error)
            )
            # A job with a token may be running, and must not be given up.
            self._report(self._still_fresh(jobs), Event.FAILED, reason)
            unsure = [job for job in self._current(jobs) if job.state is State.SUBMITTING]
            self._report(unsure, Event.WAITING, str(error))

    def _submit_fresh(self, mirror: Mirror, jobs: Sequence[Job]) -> None:
        if reason := self._submit_once.pause:
            self._report(jobs, Event.WAITING, reason)
            if not (jobs := self._placer.with_hosts(mirror.key, jobs, self._request)):
                return
        self._cluster.link.check_workspace(mirror.workspace, self._cluster.layout.root)
        secrets = self._secrets(jobs)
        jobs = [job for job in jobs if job.id in secrets]
        images = self._images(jobs)
        jobs = [job for job in jobs if job.spec.image in images and self._make_workdir(job)]
        if not jobs:
            return
        staged = mirror.stage_in(
            lambda: self._context.closing.is_set() or not self._any_wanted(jobs),
            partial(self._show_progress, jobs),
        )
        share = staged.sent_bytes // len(jobs)
        steps = [
            Step(job, images[job.spec.image], _workdir(job, mirror), self._request(job), secrets[job.id])
            for job in self._still_fresh(jobs)
        ]
        if lingering := [step for step in steps if step.request.lingers]:
            has_siblings = self._has_several_steps_in(mirror.workspace)
            batch = Batch(key=mirror.key, staged=staged, bytes_each=share, has_siblings=has_siblings)
            self._placer.place(lingering, batch)
            steps = [step for step in steps if not step.request.lingers]
        for request, waiting in _grouped(steps, lambda step: step.request).items():
            while waiting and not self._submit_once.pause:
                size = len(waiting) if request.is_packable else self._submit_once.largest_array
                self._hand_over(mirror, waiting[:size], staged, share)
                waiting = waiting[size:]

    def _request(self, job: Job) -> resources.Request:
        return resources.request_for(self._settings, job.spec, BatchProgress.of(job).raised)

    def _show_progress(self, jobs: Sequence[Job], progress: str) -> None:
        self._report(self._still_fresh(jobs), Event.WAITING, f"Sending the workspace: {progress}")

    def _secrets(self, jobs: Sequence[Job]) -> dict[str, Secrets]:
        """By job id. A job that lacks one fails."""
        shared, found = self._cluster.for_steps(self._context.secrets()), {}
        for job in jobs:
            try:
                found[job.id] = Secrets({**shared.env, **self._context.own_secrets(job)}, shared.files)
            except ControllerError as error:
                self._report([job], Event.FAILED, str(error))
        return found

    def _images(self, jobs: Sequence[Job]) -> dict[str, Image]:
        """Those that are ready. The other jobs are told why they wait or fail."""
        if self._settings.container == "none":
            return {job.spec.image: Image("", "") for job in jobs}
        ready: dict[str, Image] = {}
        for name, group in _grouped(jobs, lambda job: job.spec.image).items():
            if not name:
                ready[name] = Image("", "")
                continue
            reference = mapped_image(name, self._settings.image_map)
            try:
                path = image_path(reference, group[0].spec.workspace)
                if self._settings.pool_starts_container:
                    path = self._cluster.scheduler.pool_image(path or reference)
                image = Image(path, "") if path else self._cache.image(reference, group)
            except (TransientError, LoginRefused):
                raise
            except ControllerError as error:
                self._report(group, Event.FAILED, str(error))
                continue
            if image:
                ready[name] = image
            else:
                self._report(
                    group, Event.WAITING, f"Pulling the image {reference} on {self._settings.machine}."
                )
        return ready

    def _make_workdir(self, job: Job) -> bool:
        try:
            with Tree(job.spec.workspace) as tree:
                tree.make_folders(os.fsencode(job.spec.workdir or ""))
        except OSError as error:
            folder = os.path.join(job.spec.workspace, job.spec.workdir or "")
            self._report([job], Event.FAILED, f"Cannot use the folder {folder}: {error.strerror}.")
            return False
        return True

    def _has_several_steps_in(self, workspace: str) -> bool:
        steps = (
            job
            for job in self._context.live_jobs()
            if job.spec.workspace == workspace and job.spec.backend == self._context.name
        )
        return len(list(islice(steps, 2))) == 2

    def _hand_over(self, mirror: Mirror, steps: Sequence[Step], staged: StagedIn, bytes_in: int) -> None:
        token, layout = uuid.uuid4().hex[:12], self._cluster.layout
        request, packing = steps[0].request, self._settings.packing
        tasks, at_once, needs = len(steps), 0, request.needs
        if packing and request.is_packable and len(steps) > 1:
            at_once = min(packing.steps_at_once, len(steps))
            tasks = min(packing.allocations, math.ceil(len(steps) / at_once), self._submit_once.largest_array)
            needs = resources.of_allocation(needs, packing, at_once)
        reports = []
        for index, step in enumerate(steps):
            task = index if tasks > 1 and not at_once else None
            place = BatchProgress(token=token, tasks=tasks, task=task, packed=bool(at_once))
            reports.append(staged_report(self._settings, step, staged, bytes_in, place))
        self._context.record(reports)

        folder = layout.submission(token)
        has_siblings = self._has_several_steps_in(mirror.workspace)

        def make_files(settings: BatchSettings, layout: Layout, steps: Sequence[Step]) -> Files:
            return submission_files(
                settings,
                layout,
                mirror.key,
                token,
                steps,
                staged,
                at_once,
                has_siblings=has_siblings,
            )

        batch_job = BatchJob(
            step_names=[step.job.spec.name for step in steps],
            token=token,
            folder=folder,
            tasks=tasks,
            options=self._cluster.scheduler.options(needs),
            script=wrapper(self._cluster.scheduler, is_packed=at_once > 0),
            arguments=(folder, str(round(self._settings.sync_timeout))),
            # A requeued allocation would run the steps that had started a second time.
            may_requeue=not at_once,
        )
        if self._settings.is_carried:
            batch_job, files = (
                self._carrying.load(batch_job, steps, mirror, staged, make_files),
                Files([folder]),
            )
        else:
            files = make_files(self._settings, layout, steps)
        jobs = self._current(step.job for step in steps)
        self._context.record(self._submit_once.submit(batch_job, jobs, files))

    def _current(self, jobs: Iterable[Job]) -> list[Job]:
        return [self._context.job(job.id) for job in jobs]

    def _still_fresh(self, jobs: Iterable[Job]) -> list[Job]:
        waiting = (job for job in self._current(jobs) if job.state is State.SUBMITTING)
        return [job for job in waiting if not BatchProgress.of(job).token]

    def _any_wanted(self, jobs: Iterable[Job]) -> bool:
        return any(self._context.job(job.id).state is State.SUBMITTING for job in jobs)

    def _report(self, jobs: Iterable[Job], event: Event, reason: str) -> None:
        self._context.record([Report(job.id, event, reason) for job in jobs])


def _workdir(job: Job, mirror: Mirror) -> str | None:
    workdir = job.spec.workdir or infer_workdir(job.spec, mirror.is_folder)
    return workdir if workdir and mirror.is_folder(workdir) else None


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
