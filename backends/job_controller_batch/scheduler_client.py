"""Runs the scheduler's commands on the login node."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import RepeatLog, grouped
from job_controller_agent.login.programs import run_command
from job_controller_agent.login.site import account_name
from job_controller_batch.link.sessions import Sessions
from job_controller_batch.scheduler import Answer, Command, JobAddress, Listing
from job_controller_batch.settings import BatchSettings

Result = TypeVar("Result")

_MOST_CANCELLED = 2000
"""By one command, whose words are limited in length."""

logger = logging.getLogger(__name__)


class SchedulerClient:
    def __init__(self, sessions: Sessions, settings: BatchSettings) -> None:
        self._sessions = sessions
        self._settings = settings
        self._scheduler = settings.scheduler
        self._refused_ways = 0
        self._unread = RepeatLog(logger, settings.machine)

    def run(self, command: Sequence[str], stdin: bytes = b"") -> Answer:
        return Answer(*self._sessions.call(run_command, command, self._settings.command_timeout, stdin))

    def ask(self, command: Command[Result]) -> Result:
        return command.read(self.run(command.argv))

    def queue(self, cluster_name: str, wanted: Mapping[str, str]) -> Listing:
        """`wanted` has the tokens that matter, each with the scheduler's id if that is known.

        Where a way of asking is refused, or its answer cannot be read, a plainer one is tried.
        """
        failures: list[Answer] = []
        unreadable: Listing | None = None
        unread: dict[str, str] = {}
        skipped = self._refused_ways
        for way in self._scheduler.queue(cluster_name, self.user)[skipped:]:
            answer = self.run(way.argv)
            listing = way.read(answer)
            if listing is None:
                failures.append(answer)
                if self._scheduler.is_out_of_reach(answer):
                    break
            elif unreadable:
                if unread.keys() <= {entry.token for entry in listing.entries}:
                    self._unread.failed(
                        f"{self.cannot_read(min(unread.values()))} A plainer question serves."
                    )
                    return listing
            elif unread := listing.unread_lines(wanted):
                unreadable = listing
            else:
                if all(failure.refuses_options for failure in failures):
                    self._refused_ways = skipped + len(failures)
                return listing
        if unreadable:
            return unreadable
        raise self._failure(failures[-1])

    def cannot_read(self, line: str) -> str:
        return (
            f"{self._scheduler.queue_program} printed a line about the job that cannot be read: {line!r}. "
            f"{self.real_program_cure(self._scheduler.queue_program)}"
        )

    def real_program_cure(self, program: str) -> str:
        return (
            f"If the site has put a script in the place of {program}, have `setup` put the real one first on "
            "the PATH, as in `PATH=/usr/bin:$PATH`."
        )

    def cancel(self, jobs: Iterable[JobAddress], *, only_waiting: bool = False) -> str:
        """Returns the scheduler's complaint, if a job may live on."""
        complaint = ""
        for cluster_name, own in grouped(sorted(set(jobs)), lambda job: job.cluster).items():
            by_name: dict[str, list[JobAddress]] = {"": own}
            if not self._scheduler.cancels_by_token:
                try:
                    by_name = self._by_name(own, self.queue(cluster_name, {job.token: "" for job in own}))
                except TransientError as error:
                    by_name = self._by_name(own, Listing())
                    complaint = complaint if all(job.name for job in own) else str(error)
            for name, named in by_name.items():
                for start in range(0, len(named), _MOST_CANCELLED):
                    some = named[start : start + _MOST_CANCELLED]
                    command = self._scheduler.cancel(some, only_waiting=only_waiting, name=name)
                    answer = self.run(command.argv)
                    if not command.read(answer):
                        complaint = answer.words
        return complaint

    def _by_name(self, jobs: Sequence[JobAddress], listing: Listing) -> dict[str, list[JobAddress]]:
        """Those that the queue shows to be ours need no name. One that hides from it needs its own."""
        tokens = {job.token for job in jobs}
        entries = [entry for entry in listing.entries if entry.token in tokens]
        listed = {(entry.token, entry.batch_id) for entry in entries}
        listed |= {(e.token, self._scheduler.task_id(e.batch_id, e.task)) for e in entries}
        by_name = defaultdict(list)
        for job in jobs:
            if (job.token, job.task_id) in listed or listing.unread_line(job.token):
                by_name[""].append(job)
            elif job.name:
                by_name[job.name].append(job)
        return by_name

    def _failure(self, answer: Answer) -> ControllerError:
        program, host = self._scheduler.queue_program, self._settings.machine
        if self._scheduler.is_out_of_reach(answer):
            cure = f"If that lasts, tell the site that {self._scheduler.name} is down."
            return TransientError(f"{program} fails on {host}: {answer.words}. {cure}")
        cure = self.real_program_cure(program)
        return TransientError(
            f"{program} fails on {host}, also with the fewest options: {answer.words}. {cure}"
        )

    @cached_property
    def user(self) -> str:
        return self._sessions.call(account_name)
