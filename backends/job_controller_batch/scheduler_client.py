"""Runs the scheduler's commands on the login node."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TypeVar

from job_controller.backend import ControllerError, TransientError
from job_controller.toolkit import RepeatLog
from job_controller_agent.login.programs import run_command
from job_controller_agent.login.site import account_name
from job_controller_batch.link.sessions import Sessions
from job_controller_batch.scheduler import Answer, Command, Listing
from job_controller_batch.settings import BatchSettings

Result = TypeVar("Result")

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

    def cancel(self, tasks: Iterable[tuple[str, str]], *, only_waiting: bool = False) -> str:
        """Takes cluster names and task ids. Returns the scheduler's complaint, if a job may live on."""
        by_cluster = defaultdict(list)
        for cluster_name, task_id in sorted(set(tasks)):
            by_cluster[cluster_name].append(task_id)
        complaint = ""
        for cluster_name, task_ids in by_cluster.items():
            command = self._scheduler.cancel(cluster_name, task_ids, only_waiting=only_waiting)
            answer = self.run(command.argv)
            if not command.read(answer):
                complaint = answer.words
        return complaint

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
