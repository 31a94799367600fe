"""Carries the decisions out while a run goes on, and keeps its history."""

import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from job_controller.config.cluster_folders import asked_folders
from job_controller.core.jobs import Job
from job_controller.engines.interface import Engine, WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.reuse.backup import ResultBackup
from job_controller.runs.reuse.decision import Action
from job_controller.runs.reuse.planner import ResumePlan
from job_controller.runs.reuse.run_state import RunState
from job_controller.runs.reuse.values import VisibleInputs
from job_controller.runs.reuse.visibility import VisibilityTracker

_SECONDS_BETWEEN_LOOKS = 2.0


class ResumeExecutor:
    def __init__(
        self, state: RunState, backup: ResultBackup, plan: ResumePlan, say: Callable[[str], None]
    ) -> None:
        self._state = state
        self._history = state.history
        self._planner = state.planner
        self._backup = backup
        self._plan = plan
        self._say = say
        self._visibility = VisibilityTracker(state.history, state.workspace)
        self._waiting: dict[str, VisibleInputs] = {}
        self._continuing: set[str] = set()
        self._undecided = set(self._history.tries)
        self._ended: dict[str, Any] = {}
        """The steps that have finished since the last look at the workspace, and what they published."""
        self._next_look = 0.0

    def sort(self, steps: Sequence[WorkflowStep]) -> list[Job | None]:
        """For each step the earlier job that stands for it, or None if it is to run."""
        if self._ended:
            self.look()
        jobs: list[Job | None] = []
        for step, visible in zip(steps, self._planner.visible(steps, self._visibility), strict=True):
            decision = self._planner.decide(step, visible, self._plan.tied)
            self._say(f"{step.label} {decision}")
            self._undecided.discard(step.key)
            self._waiting[step.key] = visible
            if decision.continues:
                self._continuing.add(step.key)
            runs = decision.action is Action.RUN
            jobs.append(None if runs else self._state.jobs.job_of(self._history.tries[step.key]))
            if decision.action is Action.KEEP:
                self._backup.put_back(step.key)
                self._visibility.add(step.key)
        return jobs

    def is_outdated(self, step: WorkflowStep) -> bool:
        """For a job that was taken up and has finished. Only now is it known what it has read."""
        if self._history.tries[step.key].is_open:
            self.look()
        decision = self._planner.decide(replace(step, is_reusable=True), self._waiting[step.key], {})
        if decision.action is Action.RUN:
            self._say(f"{step.label} {decision}")
        return decision.action is Action.RUN

    def submit(
        self, steps: Sequence[WorkflowStep], submit: Callable[[Sequence[WorkflowStep]], Sequence[Job]]
    ) -> Sequence[Job]:
        history, keys = self._history, {step.key for step in steps}
        self.look(also=[key for key in keys if key in history.tries and history.tries[key].is_open])
        for step in steps:
            if step.key in self._continuing:
                self._continuing.remove(step.key)
                self._backup.spare_saved_files(step)
        self._undo(keys | self._in_the_way(steps))
        with history.saving():
            if any(step.workdir is None for step in steps):
                state = self._state
                state.attribution.copy_small_files(state.copied, state.analysis.inputs.stays_at_home)
            for step in steps:
                self._planner.new_try(step, self._waiting[step.key])
        jobs = submit(steps)
        with history.saving():
            for step, job in zip(steps, jobs, strict=True):
                history.change_try(step.key, job=job.id)
        return jobs

    def finished(self, step: WorkflowStep, engine: Engine) -> None:
        attempt = self._history.tries[step.key]
        published = engine.finished(step, attempt.published)
        if attempt.is_open and _may_write_on_cluster(step):
            self._planner.cluster_data.forget()
        if attempt.is_open or published != attempt.published:
            self._ended[step.key] = published

    def look_if_due(self) -> None:
        """Keeps short what a kill would leave unaccounted for."""
        if self._ended and time.monotonic() > self._next_look:
            self.look()

    def look(self, also: Collection[str] = ()) -> None:
        began = time.monotonic()
        if any(each.is_open for each in self._history.tries.values()):
            self._state.attribution.settle(self._state.run.inputs, also=also)
        with self._history.saving():
            for key, published in self._ended.items():
                self._history.change_try(key, published=published)
                self._visibility.add(key)
        self._ended.clear()
        self._next_look = time.monotonic() + max(_SECONDS_BETWEEN_LOOKS, 10 * (time.monotonic() - began))

    def close(self, *, succeeded: bool) -> None:
        """After a success, the results of steps that the workflow no longer has are set aside."""
        self.look()
        if succeeded:
            gone = self._undecided - set(self._state.analysis.workflow.left_out)
            self._backup.undo(gone, self._state.copied, self._planner.is_pinned)
        with self._history.saving():
            self._history.drop_unused()

    def _in_the_way(self, steps: Sequence[WorkflowStep]) -> set[str]:
        """Results that these steps would not find in a run from the start. A kept step gets its own back."""
        others = [self._history.tries[key] for key in self._undecided - self._plan.kept]
        if not others or any(step.workdir is None for step in steps):
            return {each.key for each in others}
        afters = {id(step.after): step.after for step in steps}.values()
        stages = {self._history.tries[key].stage for after in afters for key in after}
        workdirs = {step.workdir for step in steps}
        return {e.key for e in others if e.workdir is None or e.stage in stages or e.workdir in workdirs}

    def _undo(self, keys: set[str]) -> None:
        if not any(map(self._history.effects_of, keys)):
            return
        tied = self._planner.tied_to(list(keys))
        if kept := [key for key in tied.keys() - keys - self._undecided if not self._planner.is_pinned(key)]:
            raise ControllerError(
                f"{self._history.tries[kept[0]].label} has to run again too: {tied[kept[0]]}. "
                "Use --resume, which does that."
            )
        self._backup.undo(keys, self._state.copied, self._planner.is_pinned)


def _may_write_on_cluster(step: WorkflowStep) -> bool:
    return not step.needs.image or any(folder.is_writable for folder in asked_folders(step.needs.options))
