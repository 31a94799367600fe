"""Hands one submission to the scheduler, at most once, and finds out what became of it.

Its token is in the journal before the scheduler hears of it. Whatever goes wrong then, the submission is
either found again by its token or made void on the cluster, and only a void one's steps get a new token.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import assert_never

from job_controller.backend import BackendContext, ControllerError, Event, Job, Report
from job_controller_batch import resources
from job_controller_batch.cluster import Cluster
from job_controller_batch.login_node.cargo import accept_submission
from job_controller_batch.login_node.jobs import write_files
from job_controller_batch.login_node.submissions import Attempt, recall_submission, submit, void_submission
from job_controller_batch.needs import Needs
from job_controller_batch.progress import BatchProgress
from job_controller_batch.scheduler import Answer, BatchJob, Cause, Listing, Phase, Submitted, Verdict
from job_controller_batch.steps.job_files import Files
from job_controller_batch.steps.refusals import Refusal, Remedy, remedy

LARGEST_ARRAY = 1000
# A busy scheduler may take a job some time after its command has stopped waiting for it.
LATE_ARRIVAL = 3.0


@dataclass
class _Streak:
    """Refusals of equal requests, with no acceptance in between."""

    first: float
    last: float


class SubmitOnce:
    """It also keeps what refusals have taught it about the site."""

    def __init__(self, cluster: Cluster, context: BackendContext) -> None:
        self._cluster = cluster
        self._settings = cluster.settings
        self._scheduler = cluster.scheduler
        self._context = context
        self._site_array_limit = LARGEST_ARRAY if self._settings.arrays else 1
        self._room = LARGEST_ARRAY
        """How many jobs the limit on submissions is thought to let in at once."""
        self._paused_until, self._pause_reason = 0.0, ""
        self._is_plain = False
        self._plain_tokens: set[str] = set()
        self._cluster_name = ""
        self._missed_at: dict[str, float] = {}
        self._streaks: dict[Needs, _Streak] = {}

    @property
    def largest_array(self) -> int:
        return min(self._site_array_limit, self._room)

    @property
    def pause(self) -> str:
        """Why nothing is to be submitted just now."""
        return self._pause_reason if time.monotonic() < self._paused_until else ""

    def submit(self, batch_job: BatchJob, jobs: Sequence[Job], files: Files) -> list[Report]:
        """The jobs have the token in the journal already."""
        is_plain = self._is_plain
        submission = self._scheduler.submission(batch_job, plain=is_plain)
        shell = self._cluster.shell
        try:
            if notes := self._cluster.upload_mytoken():
                self._context.record([Report(job.id, Event.WAITING, notes=notes) for job in jobs])
            write_files(shell, files.folders, {**files.contents, **submission.files})
        except ControllerError:
            self._context.record(_reports(jobs, Event.WAITING, "", BatchProgress(token=None)))
            raise
        if is_plain:
            self._plain_tokens.add(batch_job.token)
        answer = submit(shell, batch_job.folder, submission.command, self._settings.command_timeout)
        return self._judge(batch_job.token, jobs, answer)

    def recall(self, token: str, jobs: Sequence[Job]) -> list[Report]:
        """For a submission whose fate is not in the journal."""
        if time.monotonic() < self._missed_at.get(token, -LATE_ARRIVAL) + LATE_ARRIVAL:
            return []
        folder = self._cluster.layout.submission(token)
        recalled = recall_submission(self._cluster.shell, folder, self._settings.command_timeout + 10)
        if recalled is Attempt.BUSY:
            return _reports(jobs, Event.WAITING, f"{self._scheduler.submit_program} has not answered yet.")
        if recalled is Attempt.UNTRIED:
            if not self._make_void(token):
                return self._queued(token, jobs, "")
            return _reports(jobs, Event.WAITING, "", BatchProgress(token=None))
        lost = Answer(124, "", "its answer was lost")
        return self._judge(token, jobs, recalled if isinstance(recalled, Answer) else lost)

    def _judge(self, token: str, jobs: Sequence[Job], answer: Answer) -> list[Report]:
        submitted = self._scheduler.read_submission(answer)
        if submitted.verdict is Verdict.ACCEPTED:
            return self._accepted(token, jobs, submitted)
        listing, batch_id = Listing(), ""
        if submitted.verdict in (Verdict.BUSY, Verdict.UNCLEAR):
            is_first_look = token not in self._missed_at
            self._missed_at[token] = time.monotonic()
            listing = self._cluster.client.queue(self._cluster_name, {token: ""})
            entries = [entry for entry in listing.entries if entry.token == token]
            batch_id = entries[0].batch_id if entries else ""
            # A job that was refused can be listed as failed. If it did run, it cannot be made void.
            if any(self._scheduler.cause(entry.state) is not Cause.OWN_FAILURE for entry in entries):
                self._release_carried_jobs(token, batch_id)
                return self._queued(token, jobs, batch_id)
            if line := listing.unread_line(token):
                return _reports(jobs, Event.WAITING, self._cluster.client.cannot_read(line))
            if is_first_look:
                return _reports(jobs, Event.WAITING, self._doubt(answer))
        elif submitted.verdict is Verdict.LIMIT_REACHED and BatchProgress.of(jobs[0]).tasks == 1:
            listing = self._cluster.client.queue(self._cluster_name, {})
        was_plain = token in self._plain_tokens
        if not self._make_void(token):
            return self._queued(token, jobs, batch_id)
        return self._refused(jobs, answer, submitted.verdict, listing, was_plain=was_plain)

    def _release_carried_jobs(self, token: str, batch_id: str) -> None:
        """As the submit command would have, had it known of its success."""
        if self._settings.is_carried:
            accept_submission(self._cluster.shell, self._cluster.layout.submission(token))
            if command := self._scheduler.resume(self._cluster_name, batch_id):
                self._cluster.client.run(command)

    def _accepted(self, token: str, jobs: Sequence[Job], submitted: Submitted) -> list[Report]:
        self._cluster_name = submitted.cluster
        is_array = BatchProgress.of(jobs[0]).tasks > 1
        self._room = min(self._room * 2 if is_array else self._room + 1, LARGEST_ARRAY)
        return self._queued(token, jobs, submitted.batch_id)

    def _queued(self, token: str, jobs: Sequence[Job], batch_id: str) -> list[Report]:
        self._forget(token)
        if self._streaks:
            self._streaks.pop(self._needs(jobs[0]), None)
        reports = []
        for job in jobs:
            progress = BatchProgress(cluster=self._cluster_name)
            if batch_id:
                task_id = self._scheduler.task_id(batch_id, BatchProgress.of(job).task)
                progress = BatchProgress(
                    cluster=self._cluster_name, allocation=batch_id, backend_job_id=task_id
                )
            reports.append(Report(job.id, Event.QUEUED, progress=progress))
        return reports

    def _refused(
        self, jobs: Sequence[Job], answer: Answer, verdict: Verdict, listing: Listing, *, was_plain: bool
    ) -> list[Report]:
        progress, name = BatchProgress.of(jobs[0]), self._scheduler.name
        unclear_answers = progress.unclear_answers + (verdict is Verdict.UNCLEAR)
        # A limit on submitted jobs lifts as the account's jobs end.
        is_explained = verdict is Verdict.LIMIT_REACHED and bool(set(listing.phases) - {Phase.ENDED})
        is_overdue = self._refused_for(self._needs(jobs[0]), is_explained) >= self._settings.refusal_timeout
        full = f"{name} takes no more jobs just now: {answer.words}"
        event, reason = Event.WAITING, ""
        match chosen := remedy(Refusal(verdict, progress.tasks, was_plain, unclear_answers, is_overdue)):
            case Remedy.AGAIN:
                reason = self._doubt(answer)
            case Remedy.PLAINER:
                self._is_plain = True
            case Remedy.SMALLER_ARRAYS:
                self._site_array_limit = progress.tasks // 2
            case Remedy.FEWER_AT_ONCE:
                self._room, reason = progress.tasks // 2, full
            case Remedy.PAUSE:
                self._room, reason = 1, full
                self._paused_until, self._pause_reason = time.monotonic() + self._settings.poll_interval, full
            case Remedy.FAIL:
                event, reason = Event.FAILED, self._failure(answer, verdict)
                if verdict in (Verdict.OPTIONS_REFUSED, Verdict.UNCLEAR):
                    self._is_plain = False  # the way of asking was not to blame
            case _:
                assert_never(chosen)
        return _reports(jobs, event, reason, BatchProgress(token=None, unclear_answers=unclear_answers))

    def _refused_for(self, needs: Needs, is_explained: bool) -> float:
        now, settings = time.monotonic(), self._settings
        longest_gap = settings.refusal_timeout + settings.poll_interval + LATE_ARRIVAL + 30
        self._streaks = {key: s for key, s in list(self._streaks.items()) if now - s.last < longest_gap}
        if is_explained or needs not in self._streaks:
            self._streaks[needs] = _Streak(now, now)
        streak = self._streaks[needs]
        streak.last = now
        return now - streak.first

    def _doubt(self, answer: Answer) -> str:
        name, program = self._scheduler.name, self._scheduler.submit_program
        return f"It is not clear whether {name} took the job. {program}: {answer.words}"

    def _failure(self, answer: Answer, verdict: Verdict) -> str:
        name = self._scheduler.name
        if verdict in (Verdict.BUSY, Verdict.LIMIT_REACHED):
            timeout = f"refusal_timeout ({self._settings.refusal_timeout:g} s)"
            return f"{name} went on refusing the job for {timeout}: {answer.words}"
        if verdict is Verdict.UNCLEAR:
            return f"{name} did not take the job: {answer.words}"
        return f"{name} refused the job: {answer.words}"

    def _make_void(self, token: str) -> bool:
        """False if one of its jobs has started."""
        is_void = void_submission(self._cluster.shell, self._cluster.layout, token)
        self._forget(token)
        return is_void

    def _forget(self, token: str) -> None:
        self._missed_at.pop(token, None)
        self._plain_tokens.discard(token)

    def _needs(self, job: Job) -> Needs:
        return resources.request_for(self._settings, job.spec, BatchProgress.of(job).raised).needs


def _reports(
    jobs: Sequence[Job], event: Event, reason: str, progress: BatchProgress | None = None
) -> list[Report]:
    return [Report(job.id, event, reason, progress=progress) for job in jobs]
