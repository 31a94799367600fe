"""Hands one submission to the scheduler, at most once, and finds out what became of it.

Its token is stored before the scheduler hears of it. Whatever goes wrong then, the submission is
either found again by its token or made void on the cluster, and only a void one is asked for again.
"""

import time
from collections.abc import Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from job_controller.backend import BackendContext, Event, Job, Report
from job_controller_agent.login.jobs import write_files
from job_controller_agent.login.submissions import (
    BUSY,
    UNTRIED,
    accept_submission,
    recall_submission,
    submit,
    void_submission,
)
from job_controller_batch.cluster import Cluster
from job_controller_batch.needs import Needs
from job_controller_batch.scheduler import Answer, BatchJob, Cause, Listing, Phase, Verdict

LARGEST_ARRAY = 1000
UNCLEAR_TRIES = 3
# A busy scheduler may take a job some time after its command has stopped waiting for it.
LATE_ARRIVAL = 3.0


class Acceptance(Enum):
    ACCEPTED = auto()
    UNKNOWN = auto()  # recall it later
    VOID = auto()  # ask again, with a new token
    FAILED = auto()  # void, and no use asking again


class Outcome(NamedTuple):
    acceptance: Acceptance
    reason: str = ""
    unclear_answers: int = 0
    cluster: str = ""
    batch_id: str = ""


class Asked(NamedTuple):
    token: str
    tasks: int
    kind: Hashable
    """Equal for submissions that the scheduler has the same reasons to refuse."""
    unclear_answers: int

    def outcome(self, acceptance: Acceptance, reason: str = "") -> Outcome:
        return Outcome(acceptance, reason, self.unclear_answers)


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
        self._streaks: dict[Hashable, tuple[float, float]] = {}
        """The first and the last refusal of equal requests, with no acceptance in between."""

    @property
    def largest_array(self) -> int:
        return min(self._site_array_limit, self._room)

    @property
    def pause(self) -> str:
        """Why nothing is to be submitted just now."""
        return self._pause_reason if time.monotonic() < self._paused_until else ""

    def batch_job(
        self, token: str, jobs: Sequence[Job], tasks: int, needs: Needs, *, is_packed: bool
    ) -> BatchJob:
        folder = self._cluster.layout.submission(token)
        continues = any(job.spec.options.get("continue_from") for job in jobs)
        return BatchJob(
            step_names=[job.spec.name for job in jobs],
            token=token,
            folder=folder,
            tasks=tasks,
            options=self._scheduler.options(needs),
            script=self._cluster.batch_script(),
            arguments=(folder, str(round(self._settings.sync_timeout))),
            # A requeued allocation would run the steps that had started a second time.
            # A carried job would start again without what it has saved.
            may_requeue=not (is_packed or (continues and self._settings.is_carried)),
            requeues_itself=continues,
        )

    def prepare(self, batch_job: BatchJob, files: Mapping[str, bytes], jobs: Sequence[Job]) -> Sequence[str]:
        """Writes the files, and returns the command. If this fails, nothing has been submitted."""
        is_plain = self._is_plain
        submission = self._scheduler.submission(batch_job, plain=is_plain)
        if notes := self._cluster.upload_mytoken():
            self._context.record([Report(job.id, Event.WAITING, notes=notes) for job in jobs])
        self._cluster.call(write_files, {**files, **submission.files})
        if is_plain:
            self._plain_tokens.add(batch_job.token)
        # On the login node itself the command inherits our variables, and the scheduler would store them.
        names = sorted({name for job in self._context.live_jobs() for name in job.spec.secrets})
        without = ["env", *(f"--unset={name}" for name in names)] if names else []
        return [*without, *submission.command]

    def submit(self, asked: Asked, command: Sequence[str]) -> Outcome:
        folder = self._cluster.layout.submission(asked.token)
        seconds = self._settings.command_timeout
        answer = self._cluster.call(submit, folder, command, seconds, self._cluster.agent_path)
        return self._judge(asked, Answer(*answer))

    def recall(self, asked: Asked) -> Outcome | None:
        """For a submission whose outcome is not stored. None if it is too soon to look again."""
        if time.monotonic() < self._missed_at.get(asked.token, -LATE_ARRIVAL) + LATE_ARRIVAL:
            return None
        folder = self._cluster.layout.submission(asked.token)
        recalled = self._cluster.call(recall_submission, folder, self._settings.command_timeout + 10)
        if recalled == BUSY:
            return asked.outcome(
                Acceptance.UNKNOWN, f"{self._scheduler.submit_program} has not answered yet."
            )
        if recalled == UNTRIED:
            return asked.outcome(Acceptance.VOID) if self._make_void(asked.token) else self._queued(asked, "")
        lost = Answer(124, "", "its answer was lost")
        return self._judge(asked, lost if isinstance(recalled, str) else Answer(*recalled))

    def _judge(self, asked: Asked, answer: Answer) -> Outcome:
        token, submitted = asked.token, self._scheduler.read_submission(answer)
        if submitted.verdict is Verdict.ACCEPTED or submitted.cluster:
            self._cluster_name = submitted.cluster
        if submitted.verdict is Verdict.ACCEPTED:
            self._room = min(self._room * 2 if asked.tasks > 1 else self._room + 1, LARGEST_ARRAY)
            return self._queued(asked, submitted.batch_id)
        listing, batch_id = Listing(), ""
        if submitted.verdict in (Verdict.BUSY, Verdict.UNCLEAR):
            is_first_look = token not in self._missed_at
            self._missed_at[token] = time.monotonic()
            listing = self._cluster.client.queue(self._cluster_name, {token: ""})
            entries = [entry for entry in listing.entries if entry.token == token]
            batch_id = entries[0].batch_id if entries else ""
            # A job that was refused can be listed as failed. If it did run, it cannot be made void.
            if any(self._scheduler.cause(entry.state) is not Cause.OWN_FAILURE for entry in entries):
                self._release_carried_jobs(token)
                return self._queued(asked, batch_id)
            if line := listing.unread_line(token):
                return asked.outcome(Acceptance.UNKNOWN, self._cluster.client.cannot_read(line))
            if is_first_look:
                return asked.outcome(Acceptance.UNKNOWN, self._doubt(answer))
        elif submitted.verdict is Verdict.LIMIT_REACHED and asked.tasks == 1:
            listing = self._cluster.client.queue(self._cluster_name, {})
        was_plain = token in self._plain_tokens
        if not self._make_void(token):
            return self._queued(asked, batch_id)
        return self._refused(asked, answer, submitted.verdict, listing, was_plain=was_plain)

    def _release_carried_jobs(self, token: str) -> None:
        """As the submit command would have, had it known of its success."""
        if self._settings.is_carried:
            self._cluster.call(accept_submission, self._cluster.layout.submission(token))
            if command := self._scheduler.resume(self._cluster_name, token):
                self._cluster.client.run(command)

    def _queued(self, asked: Asked, batch_id: str) -> Outcome:
        self._forget(asked.token)
        self._streaks.pop(asked.kind, None)
        return Outcome(Acceptance.ACCEPTED, cluster=self._cluster_name, batch_id=batch_id)

    def _refused(
        self, asked: Asked, answer: Answer, verdict: Verdict, listing: Listing, *, was_plain: bool
    ) -> Outcome:
        name = self._scheduler.name
        unclear_answers = asked.unclear_answers + (verdict is Verdict.UNCLEAR)
        # A limit on submitted jobs lifts as the account's jobs end.
        is_explained = verdict is Verdict.LIMIT_REACHED and bool(set(listing.phases) - {Phase.ENDED})
        is_overdue = self._refused_for(asked.kind, is_explained) >= self._settings.refusal_timeout
        full = f"{name} takes no more jobs just now: {answer.words}"
        acceptance, reason = Acceptance.VOID, ""
        match verdict:
            case Verdict.OPTIONS_REFUSED if not was_plain:
                self._is_plain = True
            case Verdict.ARRAY_REFUSED if asked.tasks > 1:
                self._site_array_limit = asked.tasks // 2
            case Verdict.LIMIT_REACHED if asked.tasks > 1:
                self._room, reason = asked.tasks // 2, full
            case Verdict.LIMIT_REACHED if not is_overdue:
                self._room, reason = 1, full
                self._paused_until, self._pause_reason = time.monotonic() + self._settings.poll_interval, full
            case Verdict.BUSY if not is_overdue:
                reason = self._doubt(answer)
            case Verdict.UNCLEAR if unclear_answers < UNCLEAR_TRIES - 1:
                reason = self._doubt(answer)
            case Verdict.UNCLEAR if unclear_answers < UNCLEAR_TRIES:
                # The last try is plain, in case the site's script dislikes our options in words of its own.
                self._is_plain = True
            case _:
                acceptance, reason = Acceptance.FAILED, self._failure(answer, verdict)
                if verdict in (Verdict.OPTIONS_REFUSED, Verdict.UNCLEAR):
                    self._is_plain = False  # the way of asking was not to blame
        return Outcome(acceptance, reason, unclear_answers)

    def _refused_for(self, kind: Hashable, is_explained: bool) -> float:
        now, settings = time.monotonic(), self._settings
        longest_gap = settings.refusal_timeout + settings.poll_interval + LATE_ARRIVAL + 30
        self._streaks = {key: s for key, s in list(self._streaks.items()) if now - s[1] < longest_gap}
        first, _ = (now, now) if is_explained else self._streaks.get(kind, (now, now))
        self._streaks[kind] = (first, now)
        return now - first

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
        layout = self._cluster.layout
        is_void = self._cluster.call(void_submission, layout.submission(token), layout.trash)
        self._forget(token)
        return is_void

    def _forget(self, token: str) -> None:
        self._missed_at.pop(token, None)
        self._plain_tokens.discard(token)
