"""What a batch job does with the scheduler's signals.

A step gets one SIGTERM. Slurm sends that to every process of a job, and HTCondor only to the first. So each
supervisor has its own process group, and its parent tells it of a SIGTERM with another signal: one that the
supervisor gets itself has reached the step too.
"""

import math
import os
import signal
import time
from contextlib import suppress
from typing import Collection, Optional

from job_controller_agent.node.scheduler import SchedulerJob
from job_controller_agent.node.supervisor import Stop

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2, signal.SIGHUP, signal.SIGXCPU, signal.SIGQUIT, signal.SIGURG)
PASSED_ON, CANCEL = signal.SIGVTALRM, signal.SIGPROF
# The scheduler signals one process after the other. Most steps end within this time, too.
_MOMENT = 0.5
_SECONDS_FOR_RECEIPT = 3
_SECONDS_BETWEEN_QUESTIONS = 60


class JobStop(Stop):
    def __init__(self, scheduler: SchedulerJob) -> None:
        self._scheduler, self.task_program = scheduler, scheduler.TASK_PROGRAM
        self.is_own = False
        """The agent has stopped the step, and the scheduler has not."""
        self._is_direct = self._is_news = False
        self._since = self._next_question = 0.0
        self._kill_time: Optional[float] = None
        super().__init__()
        signal.signal(PASSED_ON, self._take)
        signal.signal(CANCEL, lambda *_: self.set_own())
        for number in WARNINGS:
            signal.signal(number, lambda number, _: self.warnings.append(number))

    def set_own(self, seconds: Optional[float] = None) -> None:
        """The step has so long to end, or else as long as the scheduler would give it."""
        if not self.is_own:
            self._take(CANCEL)
            self.is_own, self._kill_time = True, seconds and time.monotonic() + seconds

    def be_task(self) -> None:
        """The scheduler itself warns and kills all processes of a task."""
        self._kill_time = math.inf
        for number in WARNINGS:
            signal.signal(number, lambda *_: None)

    def pass_on(self, supervisors: Collection[int]) -> None:
        """What has come since the last call."""
        is_news, self._is_news = self._is_news, False
        for number in [self.warnings.pop(0) for _ in self.warnings[:]] + [PASSED_ON] * is_news:
            for supervisor in supervisors:
                with suppress(OSError):
                    os.kill(supervisor, number)

    def has_reached_command(self) -> bool:
        while not (self._is_direct or self.is_own) and time.monotonic() < self._since + _MOMENT:
            self.wait(self._since + _MOMENT - time.monotonic())
        return self._is_direct

    def stop_tasks(self) -> None:
        self._scheduler.stop_tasks()

    def is_time_to_kill(self, is_grace_over: bool) -> bool:
        now = time.monotonic()
        if self._kill_time is None and now >= self._next_question:
            self._next_question = now + _SECONDS_BETWEEN_QUESTIONS
            # A job that goes on has only been warned, as by `sbatch --signal=B:TERM@600`.
            status = None if self.is_own else self._scheduler.status()
            if not (status and status.is_running):
                seconds = self._scheduler.seconds_until_kill()
                self._kill_time = self._since + seconds - min(_SECONDS_FOR_RECEIPT, seconds / 2)
        return self._kill_time is not None and now >= self._kill_time

    def _take(self, number: int, _: object = None) -> None:
        self._is_direct |= number in (signal.SIGTERM, signal.SIGINT)
        self.is_set = self._is_news = True
        self._since = time.monotonic()
        self._next_question = self._since + _MOMENT
