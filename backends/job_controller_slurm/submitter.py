"""Hands steps to Slurm, each once.

A submission's token is in the journal before sbatch runs. Whatever goes wrong then, the submission is either
found again by its token or made void on the cluster, and only a void one's steps get a new token.
"""

import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TypeVar

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report, State, TransientError
from job_controller.staging import Tree, infer_workdir
from job_controller.toolkit import image_path, mapped_image
from job_controller_slurm import resources, slurm, slurm_syntax
from job_controller_slurm.cache.cache import Cache, Image
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.job_files import Step, submission_files
from job_controller_slurm.mirror import Mirror, StagedIn
from job_controller_slurm.needs import mebibytes
from job_controller_slurm.remote.transport import LoginRefused
from job_controller_slurm.slurm_syntax import Answer, Submitted, Verdict

LARGEST_ARRAY = 1000
UNCLEAR_TRIES = 3
# A busy slurmctld may take a job some time after sbatch has stopped waiting for it.
LATE_ARRIVAL = 3.0

Item = TypeVar("Item")
Key = TypeVar("Key")


class Submitter:
    def __init__(self, cluster: Cluster, cache: Cache, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._cache = cache
        self._context = context
        self._site_array_limit = LARGEST_ARRAY if self._settings.arrays else 1
        self._room = LARGEST_ARRAY
        """How many jobs the limit on submissions is thought to let in at once."""
        self._paused_until, self._pause_reason = 0.0, ""
        self._cluster_name = ""
        self._missed_at: dict[str, float] = {}

    def submit(self, mirror: Mirror, jobs: Sequence[Job]) -> None:
        """Records its reports itself, since each has to be on disk before the next sbatch."""
        try:
            for token, group in _grouped(jobs, lambda job: job.details.get("token")).items():
                if token:
                    self._context.record(list(self._recall(token, group)))
            if fresh := self._still_fresh(jobs):
                self._submit_fresh(mirror, fresh)
        except TransientError:
            raise
        except ControllerError as error:
            if isinstance(error, LoginRefused) and self._cluster.was_reached:
                raise TransientError(str(error)) from error
            # A job with a token may be running, and must not be given up.
            self._report(self._still_fresh(jobs), Event.FAILED, str(error))
            unsure = [job for job in self._current(jobs) if job.state is State.SUBMITTING]
            self._report(unsure, Event.WAITING, str(error))

    def _submit_fresh(self, mirror: Mirror, jobs: Sequence[Job]) -> None:
        if time.monotonic() < self._paused_until:
            self._report(jobs, Event.WAITING, self._pause_reason)
            return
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
            Step(job, images[job.spec.image], _workdir(job, mirror), self._request(job))
            for job in self._still_fresh(jobs)
        ]
        for request, waiting in _grouped(steps, lambda step: step.request).items():
            while waiting and time.monotonic() >= self._paused_until:
                size = len(waiting) if request.is_packable else self._largest_array
                self._hand_over(mirror, waiting[:size], staged, share)
                waiting = waiting[size:]

    @property
    def _largest_array(self) -> int:
        return min(self._site_array_limit, self._room)

    def _request(self, job: Job) -> resources.Request:
        return resources.request_for(self._settings, job.spec, job.details.get("raised"))

    def _show_progress(self, jobs: Sequence[Job], progress: str) -> None:
        self._report(self._still_fresh(jobs), Event.WAITING, f"Sending the workspace: {progress}")

    def _images(self, jobs: Sequence[Job]) -> dict[str, Image]:
        """Those that are ready. The other jobs are told why they wait or fail."""
        if self._settings.container == "none":
            return {job.spec.image: Image("", "") for job in jobs}
        ready = {}
        for name, group in _grouped(jobs, lambda job: job.spec.image).items():
            reference = mapped_image(name, self._settings.image_map)
            try:
                path = image_path(reference, group[0].spec.workspace)
                image = Image(path, "") if path else self._cache.image(reference, group)
            except (TransientError, LoginRefused):
                raise
            except ControllerError as error:
                self._report(group, Event.FAILED, str(error))
                continue
            if image:
                ready[name] = image
            else:
                self._report(group, Event.WAITING, f"Pulling the image {reference} on {self._settings.host}.")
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

    def _hand_over(self, mirror: Mirror, steps: Sequence[Step], staged: StagedIn, bytes_in: int) -> None:
        token, layout = uuid.uuid4().hex[:12], self._cluster.layout
        request, packing = steps[0].request, self._settings.packing
        tasks, at_once, options = len(steps), 0, request.sbatch_options()
        if packing and request.is_packable and len(steps) > 1:
            at_once = min(packing.steps_at_once, len(steps))
            tasks = min(packing.allocations, -(-len(steps) // at_once), self._largest_array)
            options = request.allocation_options(packing, at_once)
        memory = request.needs.memory
        reports = []
        for index, step in enumerate(steps):
            details = {
                "token": token,
                "tasks": tasks,
                # A packed step's task is known once one of them has started it.
                "task": index if tasks > 1 and not at_once else None,
                "packed": bool(at_once),
                "generation": staged.generation,
                "workdir": step.workdir,
                "has_folder": True,
                "bytes_in": step.job.details.get("bytes_in", 0) + bytes_in,
                "cpus_asked": request.needs.cpus or 1,
                "memory_asked": mebibytes(memory) << 20 if memory else None,
            }
            notes = list(staged.notes)
            if self._settings.isolation == "readonly" and not step.workdir:
                notes.append("The step has no known workdir, so it gets isolation: copy instead of readonly.")
            reports.append(Report(step.job.id, Event.WAITING, "", details, notes))
        self._context.record(reports)

        jobs = self._current(step.job for step in steps)
        files = submission_files(
            self._settings, layout, mirror.key, token, steps, staged, self._context.secrets(), at_once
        )
        data = files.encode()
        try:
            self._cluster.shell.call(
                "write the job's files", "write_files", len(data), *files.folders, data=data
            )
        except ControllerError:
            self._context.record([Report(job.id, Event.WAITING, "", {"token": None}) for job in jobs])
            raise
        name = slurm_syntax.job_name([job.spec.name for job in jobs], token)
        submission = layout.submission(token)
        command = slurm_syntax.sbatch(name, submission, tasks, options, self._settings.sync_timeout)
        seconds = round(self._settings.command_timeout)
        answer = Answer.parse(self._cluster.shell.call("run sbatch", "submit", submission, seconds, *command))
        self._context.record(list(self._judge(token, jobs, answer)))

    def _recall(self, token: str, jobs: Sequence[Job]) -> Iterable[Report]:
        if time.monotonic() < self._missed_at.get(token, -LATE_ARRIVAL) + LATE_ARRIVAL:
            return ()
        arguments = (self._cluster.layout.submission(token), round(self._settings.command_timeout) + 10)
        recalled = self._cluster.shell.call("find a submission", "recall_submission", *arguments)
        outcome, _, answer = recalled.partition(b"\0")
        if outcome == b"busy":
            return [Report(job.id, Event.WAITING, "sbatch has not answered yet.") for job in jobs]
        if outcome == b"untried":
            return self._give_up(token, jobs, Event.WAITING, "")
        lost = Answer(124, "", "its answer was lost")
        return self._judge(token, jobs, Answer.parse(answer) if outcome == b"answered" else lost)

    def _judge(self, token: str, jobs: Sequence[Job], answer: Answer) -> Iterable[Report]:
        submitted, tasks = slurm_syntax.parse_sbatch(answer), jobs[0].details["tasks"]
        match submitted.verdict:
            case Verdict.ACCEPTED:
                self._cluster_name = submitted.cluster
                self._room = min(self._room * 2, LARGEST_ARRAY) if tasks > 1 else self._room + 1
                return _queued(jobs, submitted)
            case Verdict.LIMIT_REACHED:
                reason = f"Slurm takes no more jobs just now: {answer.words}"
                self._room = max(1, tasks // 2)
                if tasks == 1:
                    self._pause(reason)
                return self._give_up(token, jobs, Event.WAITING, reason)
            case Verdict.ARRAY_REFUSED if tasks > 1:
                self._site_array_limit = tasks // 2
                return self._give_up(token, jobs, Event.WAITING, "")
            case Verdict.REFUSED | Verdict.ARRAY_REFUSED:
                return self._give_up(token, jobs, Event.FAILED, f"Slurm refused the job: {answer.words}")
        return self._search(token, jobs, answer, submitted.verdict)

    def _search(self, token: str, jobs: Sequence[Job], answer: Answer, verdict: Verdict) -> Iterable[Report]:
        reason = f"It is not clear whether Slurm took the job. sbatch: {answer.words}"
        looked_before = token in self._missed_at
        self._missed_at[token] = time.monotonic()
        for row in slurm.queue(self._cluster, self._cluster_name):
            if row.token == token:
                del self._missed_at[token]
                return _queued(jobs, Submitted(Verdict.ACCEPTED, row.slurm_id, self._cluster_name))
        if not looked_before:
            return [Report(job.id, Event.WAITING, reason) for job in jobs]
        del self._missed_at[token]
        tries = jobs[0].details.get("unclear_answers", 0) + (verdict is Verdict.UNCLEAR)
        if tries >= UNCLEAR_TRIES:
            return self._give_up(token, jobs, Event.FAILED, f"Slurm did not take the job: {answer.words}")
        return self._give_up(token, jobs, Event.WAITING, reason, unclear_answers=tries)

    def _give_up(
        self, token: str, jobs: Sequence[Job], event: Event, reason: str, **details: int
    ) -> Iterable[Report]:
        layout = self._cluster.layout
        fate = self._cluster.shell.call(
            "withdraw a job", "void_submission", layout.submission(token), layout.trash
        )
        if fate.strip() != b"void":
            return _queued(jobs, Submitted(Verdict.ACCEPTED, "", self._cluster_name))
        return [Report(job.id, event, reason, {**details, "token": None}) for job in jobs]

    def _pause(self, reason: str) -> None:
        self._paused_until, self._pause_reason = time.monotonic() + self._settings.poll_interval, reason

    def _current(self, jobs: Iterable[Job]) -> list[Job]:
        return [self._context.job(job.id) for job in jobs]

    def _still_fresh(self, jobs: Iterable[Job]) -> list[Job]:
        return [j for j in self._current(jobs) if j.state is State.SUBMITTING and not j.details.get("token")]

    def _any_wanted(self, jobs: Iterable[Job]) -> bool:
        return any(self._context.job(job.id).state is State.SUBMITTING for job in jobs)

    def _report(self, jobs: Iterable[Job], event: Event, reason: str) -> None:
        self._context.record([Report(job.id, event, reason) for job in jobs])


def _queued(jobs: Iterable[Job], submitted: Submitted) -> Iterator[Report]:
    for job in jobs:
        details = {"cluster": submitted.cluster}
        if submitted.slurm_id:
            details["allocation"] = submitted.slurm_id
            details["backend_job_id"] = slurm_syntax.task_id(submitted.slurm_id, job.details["task"])
        yield Report(job.id, Event.QUEUED, "", details)


def _workdir(job: Job, mirror: Mirror) -> str | None:
    workdir = job.spec.workdir or infer_workdir(job.spec, mirror.is_folder)
    return workdir if workdir and mirror.is_folder(workdir) else None


def _grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups
