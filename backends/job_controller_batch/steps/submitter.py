"""Gets steps ready for the scheduler: their images, their inputs and their files."""

import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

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
from job_controller.conda import environment_key, environments_of
from job_controller.staging import Tree, infer_workdir
from job_controller.toolkit import grouped, image_path, mapped_image
from job_controller_agent.login.jobs import write_files
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.progress import BatchProgress, shape_of, token_of
from job_controller_batch.settings import BatchSettings
from job_controller_batch.staging.cache.cache import Cache, Environment, Image
from job_controller_batch.staging.disk_space import DiskSpace
from job_controller_batch.staging.mirror import Mirror, StagedIn
from job_controller_batch.steps.allocations.pool import AllocationPool
from job_controller_batch.steps.carrying import Carrying
from job_controller_batch.steps.job_files import Step, step_files, submission_spec
from job_controller_batch.steps.submit_once import Acceptance, Asked, Outcome, SubmitOnce


class _Batch(NamedTuple):
    """What the steps of one stage-in have in common."""

    mirror: Mirror
    staged: StagedIn
    bytes_each: int
    has_siblings: bool


@dataclass
class Submitter:
    _cluster: Cluster
    _cache: Cache
    _context: BackendContext
    _submit_once: SubmitOnce
    _allocations: AllocationPool
    _disk_space: DiskSpace

    @property
    def _settings(self) -> BatchSettings:
        return self._cluster.settings

    def submit(self, mirror: Mirror, jobs: Sequence[Job]) -> Iterator[Report]:
        """It records only what must be on disk before its next action, or be seen during a long upload."""
        unanswered = {job.id: job for job in jobs}
        try:
            for report in chain(self._recall(jobs), self._submit_fresh(mirror, jobs)):
                unanswered.pop(report.job_id, None)
                yield report
        except TransientError:
            raise
        except ControllerError as error:
            if isinstance(error, LoginRefused) and self._cluster.was_reached:
                raise TransientError(str(error)) from error
            reason = self._disk_space.make_or_explain(mirror.key, jobs, error)
            for job in self._submitting(unanswered.values()):
                # A job with a token may be running, and must not be given up.
                yield (
                    Report(job.id, Event.WAITING, str(error))
                    if token_of(job)
                    else Report(job.id, Event.FAILED, reason)
                )

    def _recall(self, jobs: Sequence[Job]) -> Iterator[Report]:
        for token, group in grouped(jobs, token_of).items():
            if token and (outcome := self._submit_once.recall(self._asked(group[0]))):
                yield from (self._outcome_report(job, outcome) for job in group)

    def _submit_fresh(self, mirror: Mirror, jobs: Sequence[Job]) -> Iterator[Report]:
        jobs = self._still_fresh(jobs)
        if jobs and (reason := self._submit_once.pause):
            # Allocations that stay may take steps with no new submission.
            lingers = grouped(jobs, lambda job: self._request(job).lingers)
            self._report(lingers[False], Event.WAITING, reason)
            jobs = lingers[True]
        if not jobs:
            return
        self._cluster.link.check_workspace(mirror.workspace, self._cluster.layout.root)
        secrets = self._secrets(jobs)
        jobs = [job for job in jobs if job.id in secrets]
        images = self._images(jobs)
        environments = self._environments(jobs)
        jobs = [x for x in jobs if x.spec.image in images and x.id in environments and self._make_workdir(x)]
        if not jobs:
            return
        staged = mirror.stage_in(
            lambda: self._context.closing.is_set() or not self._submitting(jobs),
            partial(self._show_progress, jobs),
        )
        share = staged.sent_bytes // len(jobs)
        steps = [
            Step(
                job,
                images[job.spec.image],
                _workdir(job, mirror),
                self._request(job),
                secrets[job.id],
                environments[job.id],
            )
            for job in self._still_fresh(jobs)
        ]
        batch = _Batch(mirror, staged, share, self._has_several_steps_in(mirror.workspace))
        packable = grouped(steps, lambda step: step.request.is_packable)
        alone = packable[False]
        for shape, group in grouped(
            packable[True], lambda x: self._allocations.shape(x.job, x.request)
        ).items():
            if len(group) > 1 or group[0].request.lingers:
                self._pack(shape, group, batch)
            else:
                alone += group
        for waiting in grouped(alone, lambda step: step.request).values():
            while waiting and not self._submit_once.pause:
                size = self._submit_once.largest_array
                yield from self._hand_over(waiting[:size], batch)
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
        for name, group in grouped(jobs, lambda job: job.spec.image).items():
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

    def _environments(self, jobs: Sequence[Job]) -> dict[str, dict[str, Environment]]:
        """By job id and option, for the jobs that have all theirs. The others are told why not."""
        ready: dict[str, dict[str, Environment]] = {job.id: {} for job in jobs}
        asked = [(job, *each) for job in jobs for each in environments_of(job.spec).items()]
        for group in grouped(
            () if self._settings.is_carried else asked, lambda x: environment_key(x[2])
        ).values():
            users = [job for job, _, _ in group]
            try:
                found, event = self._cache.environment(group[0][2], users), Event.WAITING
            except (TransientError, LoginRefused):
                raise
            except ControllerError as error:
                found, event = str(error), Event.FAILED
            if isinstance(found, str):
                self._report(users, event, found)
            for job, option, _ in group:
                if isinstance(found, str):
                    ready.pop(job.id, None)
                elif job.id in ready:
                    ready[job.id][option] = found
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

    def _pack(self, shape: str, steps: Sequence[Step], batch: _Batch) -> None:
        self._context.record([self._staged_report(step, batch, BatchProgress()) for step in steps])
        self._cluster.call(write_files, self._files(shape, steps, batch))
        self._allocations.add(shape, [step.job for step in steps])

    def _hand_over(self, steps: Sequence[Step], batch: _Batch) -> list[Report]:
        token, request, tasks = uuid.uuid4().hex[:12], steps[0].request, len(steps)
        name = self._cluster.scheduler.job_name([step.job.spec.name for step in steps], token)
        places = (
            BatchProgress(
                token=token, batch_name=name, tasks=tasks, task=n if tasks > 1 else None, packed=False
            )
            for n in range(tasks)
        )
        self._context.record(
            [self._staged_report(step, batch, place) for step, place in zip(steps, places, strict=True)]
        )
        jobs = [self._context.job(step.job.id) for step in steps]
        batch_job = self._submit_once.batch_job(token, jobs, tasks, request.needs, is_packed=False)
        spec = submission_spec(self._settings, self._cluster.layout, batch.mirror.key, jobs, request)
        files = {**self._files(token, steps, batch), f"{batch_job.folder}/spec": spec}
        if self._settings.is_carried:
            carrying = Carrying(self._cluster, self._context, batch_job, batch.mirror, batch.staged)
            batch_job, files = carrying.load(steps, files), {}
        try:
            command = self._submit_once.prepare(batch_job, files, jobs)
        except ControllerError:
            self._context.record(
                [Report(job.id, Event.WAITING, progress=BatchProgress(token=None)) for job in jobs]
            )
            raise
        outcome = self._submit_once.submit(self._asked(jobs[0]), command)
        return [self._outcome_report(job, outcome) for job in jobs]

    def _files(self, token: str, steps: Sequence[Step], batch: _Batch) -> dict[str, bytes]:
        settings, layout, key = self._settings, self._cluster.layout, batch.mirror.key
        return step_files(settings, layout, key, token, steps, batch.staged, has_siblings=batch.has_siblings)

    def _staged_report(self, step: Step, batch: _Batch, place: BatchProgress) -> Report:
        """`place` says where the step is to run."""
        memory = resources.mebibytes_asked(self._settings, step.request.needs)
        facts = {
            "generation": batch.staged.generation,
            "workdir": step.workdir,
            "has_folder": True,
            "remote_folder": self._cluster.layout.folder_of(step.job),
            "bytes_in": (step.job.progress.bytes_in or 0) + batch.bytes_each,
            "cpus_asked": step.request.needs.cpus or 1,
            "memory_asked": None if memory is None else memory << 20,
        }
        if shape_of(step.job):
            facts["shape"] = None
        notes = [*batch.staged.notes, *(each.note for each in step.environments.values() if each.note)]
        if self._settings.isolation == "readonly" and not step.workdir:
            notes.append("The step has no known workdir, so it gets isolation: copy instead of readonly.")
        return Report(step.job.id, Event.WAITING, notes=notes, progress=place.model_copy(update=facts))

    def _asked(self, job: Job) -> Asked:
        progress, needs = BatchProgress.of(job), None
        with suppress(ControllerError):  # the settings may have changed since it was submitted
            needs = self._request(job).needs
        return Asked(progress.token or "", progress.tasks, needs, progress.unclear_answers)

    def _outcome_report(self, job: Job, outcome: Outcome) -> Report:
        if outcome.acceptance is Acceptance.UNKNOWN:
            return Report(job.id, Event.WAITING, outcome.reason)
        if outcome.acceptance is not Acceptance.ACCEPTED:
            event = Event.FAILED if outcome.acceptance is Acceptance.FAILED else Event.WAITING
            progress = BatchProgress(token=None, unclear_answers=outcome.unclear_answers)
            return Report(job.id, event, outcome.reason, progress=progress)
        progress = BatchProgress(cluster=outcome.cluster)
        if outcome.batch_id:
            task_id = self._cluster.scheduler.task_id(outcome.batch_id, BatchProgress.of(job).task)
            progress = BatchProgress(
                cluster=outcome.cluster, allocation=outcome.batch_id, backend_job_id=task_id
            )
        return Report(job.id, Event.QUEUED, progress=progress)

    def _submitting(self, jobs: Iterable[Job]) -> list[Job]:
        current = (self._context.job(job.id) for job in jobs)
        return [job for job in current if job.state is State.SUBMITTING]

    def _still_fresh(self, jobs: Iterable[Job]) -> list[Job]:
        return [job for job in self._submitting(jobs) if not token_of(job)]

    def _report(self, jobs: Iterable[Job], event: Event, reason: str) -> None:
        self._context.record([Report(job.id, event, reason) for job in jobs])


def _workdir(job: Job, mirror: Mirror) -> str | None:
    workdir = job.spec.workdir or infer_workdir(job.spec, mirror.is_folder)
    return workdir if workdir and mirror.is_folder(workdir) else None
