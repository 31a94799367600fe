"""The loop of a run: gives ready steps to the controller, and ended jobs to the engine."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.engines.interface import Bring, Engine, WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.progress import Progress
from job_controller.runs.reuse.executor import ResumeExecutor
from job_controller.runs.reuse.values import some
from job_controller.runs.run_monitor import Interrupts
from job_controller.runs.self_resuming import EngineExecutor


@dataclass
class Outcome:
    steps: dict[str, tuple[WorkflowStep, Job]] = field(default_factory=dict)
    """By key, in the order in which they became ready."""
    reused: int = 0
    """Steps that had finished before the run was resumed, and were kept."""
    error: str = ""
    """What went wrong outside the steps."""

    def in_state(self, *states: State) -> list[tuple[WorkflowStep, Job]]:
        return [(step, job) for step, job in self.steps.values() if job.state in states]

    @property
    def succeeded(self) -> bool:
        return not self.error and len(self.in_state(State.FINISHED)) == len(self.steps)


@dataclass(kw_only=True)
class Driver:
    """After a failure it starts nothing new, and lets the jobs under way end, so that their work is kept."""

    controller: Controller
    engine: Engine
    executor: ResumeExecutor | EngineExecutor
    submit: Callable[[Sequence[WorkflowStep]], Sequence[Job]]
    on_finished: Callable[[WorkflowStep], None]
    progress: Progress
    interrupts: Interrupts
    keep_going: bool = False
    """A failed step holds up only those that wait for it."""
    on_under_way: Callable[[], None] = lambda: None
    """Called once the first jobs are in the journal. A run that needs none ends without it."""

    def __post_init__(self) -> None:
        self._outcome = Outcome()
        self._news: SimpleQueue[Sequence[Job]] = SimpleQueue()
        self._watched: dict[str, WorkflowStep] = {}
        self._taken_up: dict[str, Job] = {}
        self._again: list[WorkflowStep] = []
        self._halted = False

    def run(self, bring: Bring) -> Outcome:
        cancelled = is_under_way = False
        with self.interrupts.deferred(self._wake), self.progress.watching(), closing(self.engine):
            self.controller.subscribe(self._news.put)
            self.engine.drive(self._wake, bring, keep_going=self.keep_going)
            self._advance()
            while self._watched or (self._takes_steps and self.engine.is_busy()):
                if self._watched and not is_under_way and not self.interrupts.exit_code:
                    is_under_way = True
                    self.on_under_way()
                if self.interrupts.exit_code and self._watched and not cancelled:
                    cancelled = True
                    names = some((step.label for step in self._watched.values()), 20)
                    self.progress.say(f"The interrupt stops {names}.")
                    self.controller.cancel(self._watched)
                    self.progress.say("Cancelling the jobs. Press Ctrl-C again to leave without waiting.")
                self._take_news()
                self._advance()
        if self.interrupts.exit_code and not self._outcome.error:
            self._outcome.error = "The run was interrupted, and its jobs are cancelled."
        return self._outcome

    @property
    def _takes_steps(self) -> bool:
        return not (self._halted or self.interrupts.exit_code)

    def _wake(self) -> None:
        self._news.put(())

    def _advance(self) -> None:
        if not self._takes_steps:
            return
        steps, self._again = self._again, []
        try:
            while ready := self.engine.ready():
                for step, earlier in zip(ready, self.executor.sort(ready), strict=True):
                    if earlier:
                        self._take_up(step, earlier)
                    else:
                        steps.append(step)
            if steps:
                for step, job in zip(steps, self.executor.submit(steps, self.submit), strict=True):
                    self._watch(step, job)
            self.executor.look_if_due()
        except ControllerError as error:
            self._fail(error)

    def _take_up(self, step: WorkflowStep, job: Job) -> None:
        if job.state is State.FINISHED:
            self._outcome.reused += 1
            self._outcome.steps[step.key] = (step, job)
            self.executor.finished(step, self.engine)
            return
        if job.state is State.FAILED and job.progress.unfetched:
            # Its work may be whole, and only the way back have failed.
            self.controller.fetch(job.id)
        self._taken_up[job.id] = job
        self._watch(step, self.controller.job(job.id))
        self._news.put([job])

    def _watch(self, step: WorkflowStep, job: Job) -> None:
        self._watched[job.id] = step
        self._outcome.steps[step.key] = (step, job)
        self.progress.show(step, job)

    def _take_news(self) -> None:
        batches: list[Sequence[Job]] = []
        # A signal that comes just before a wait, or to another thread, is handled only when the wait ends.
        while not batches or not self._news.empty():
            with suppress(Empty):
                batches.append(self._news.get(timeout=1))
        changed = dict.fromkeys(job.id for batch in batches for job in batch)
        for job in map(self.controller.job, filter(self._watched.__contains__, changed)):
            step = self._watched[job.id]
            self._watch(step, job)
            if job.state.is_final:
                del self._watched[job.id]
                self._ended(step, job)

    def _ended(self, step: WorkflowStep, job: Job) -> None:
        if job.state is State.FINISHED:
            try:
                if job.id in self._taken_up and self.executor.is_outdated(step):
                    self._again.append(step)
                    return
                self.on_finished(step)
                self.executor.finished(step, self.engine)
            except ControllerError as error:
                self._fail(error, halt=not self.keep_going)
        elif job.id in self._taken_up and _deserves_another_try(self._taken_up[job.id], job):
            self._again.append(step)
        elif not (self.engine.failed(step, job) or self.keep_going):
            self._halt()

    def _fail(self, error: ControllerError, *, halt: bool = True) -> None:
        self._outcome.error = self._outcome.error or str(error)
        if self._watched:
            self.progress.say(str(error))
        if halt:
            self._halt()

    def _halt(self) -> None:
        if not self._halted and self._watched and not self.interrupts.exit_code:
            self.progress.say("No new steps will start. Waiting for those under way; Ctrl-C cancels them.")
        self._halted = True


def _deserves_another_try(taken_up: Job, ended: Job) -> bool:
    """True if it had failed or been cancelled before the resume, or was lost, as in a reboot."""
    if taken_up.state in (State.FAILED, State.STOPPING, State.SALVAGING):
        return True
    return ended.state is State.FAILED and ended.progress.exit_code is None
