"""Gathers the facts for each step's decision, and makes the plan of a resumed run. Writes nothing."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from functools import partial

from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.engines.interface import Engine, WorkflowStep
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.reuse.backup import damage
from job_controller.runs.reuse.decision import Action, Case, Decision, decide, dragged_along, ties
from job_controller.runs.reuse.jobs import Surroundings
from job_controller.runs.reuse.reads import Reads
from job_controller.runs.reuse.values import DataMarks, Effect, Recipe, Try, VisibleInputs, is_chosen
from job_controller.runs.reuse.visibility import VisibilityTracker


@dataclass(frozen=True)
class RerunOptions:
    """The patterns of --rerun and --keep."""

    rerun: Sequence[str] = ()
    keep: Sequence[str] = ()

    def by_label(self, jobs: Iterable[Job]) -> "RerunOptions":
        """A job's id, as `status` prints it or whole, and its folder stand for its step."""
        labels = {name: job.label for job in jobs for name in (job.id, job.id[:8], job.spec.workdir)}
        rerun, keep = ([labels.get(each, each) for each in given] for given in (self.rerun, self.keep))
        return RerunOptions(rerun, keep)


@dataclass
class ResumePlan:
    """What can be decided before any step has run."""

    steps: list[tuple[WorkflowStep, Decision]] = field(default_factory=list)
    kept: set[str] = field(default_factory=set)
    """The steps that stay, or go on, whatever the others write."""
    tied: dict[str, str] = field(default_factory=dict)
    """The steps that can only run again together, with the reasons."""
    later: Sequence[str] = ()


@dataclass
class ResumePlanner:
    reads: Reads
    cluster_data: ClusterData
    surroundings: Surroundings
    rerun_options: RerunOptions = RerunOptions()
    backend: str = ""
    """From --backend."""

    def __post_init__(self) -> None:
        self.history, self.workspace, self.jobs = self.reads.history, self.reads.workspace, self.reads.jobs

    def visible(self, steps: Sequence[WorkflowStep], tracker: VisibilityTracker) -> list[VisibleInputs]:
        """The items of a scatter come together, since a new file that one names concerns no other."""
        self.reads.add_texts(text for step in steps for text in step.texts)
        return [tracker.of(step, self.reads.given) for step in steps]

    def new_try(self, step: WorkflowStep, visible: VisibleInputs) -> None:
        """Within `History.saving`, once the last one's results are undone, but for those to continue from."""
        history, earlier = self.history, self.history.tries.get(step.key)
        for effect in history.effects_of(step.key):
            if effect.aside or "continue_from" not in step.needs.options:
                history.drop_effect(effect)
        if earlier and history.effects_of(step.key):
            # What the last try has read has gone into those.
            seen, files = self.jobs.observation_of(earlier), visible.files
            read = files if seen.gap else {*seen.opened, *earlier.visible.named}
            visible = replace(visible, named={path: files[path] for path in read if path in files})
        attempt = Try(
            key=step.key,
            number=history.next_number(),
            label=step.label,
            stage=step.stage,
            workdir=step.workdir,
            recipe=self.recipe(step),
            visible=visible,
            cluster_data=self.marks(step),
            previous_job=(earlier.job or earlier.previous_job) if earlier else "",
        )
        history.put_try(attempt)

    def recipe(self, step: WorkflowStep) -> Recipe:
        return Recipe.of(step.spec(self.workspace, "", ""))

    def marks(self, step: WorkflowStep) -> dict[str, DataMarks]:
        return self.cluster_data.marks(step.spec(self.workspace, step.needs.backend, ""), step.texts)

    def decide(self, step: WorkflowStep, visible: VisibleInputs, tied: Mapping[str, str]) -> Decision:
        tries = self.history.tries
        earlier = tries.get(step.key)
        job = earlier and self.jobs.job_of(earlier)
        if not (earlier and job):
            return decide(Case(recipe=self.recipe(step)))
        effects = self.history.effects_of(step.key) if not earlier.is_open else []
        damages = [damage(self.history, self.workspace, effect) for effect in effects]
        before = [tries[key] for key in step.after if key in tries] if earlier.is_adopted else []
        case = Case(
            recipe=self.recipe(step),
            cluster_data=self.marks(step),
            earlier=earlier,
            state=job.state,
            unfetched=job.state is State.FAILED and job.progress.unfetched,
            surroundings=partial(self.surroundings.change, job, self.backend or step.needs.backend),
            reads=partial(self.reads.change, earlier, visible, step.texts),
            deleted=[path for deleted, _ in damages for path in deleted],
            edited=[path for _, edited in damages for path in edited],
            newer=[each.label for each in before if not each.is_adopted],
            tied=tied.get(step.key, ""),
            rerun=is_chosen(step.label, step.stage, self.rerun_options.rerun),
            keep=is_chosen(step.label, step.stage, self.rerun_options.keep),
            is_reusable=step.is_reusable,
            can_continue=bool(step.needs.options.get("continue_from")),
        )
        return decide(case)

    def plan(self, start: Callable[[], Engine], left_out: Sequence[str]) -> ResumePlan:
        """`left_out` are the keys of steps that the options exclude."""
        tied: dict[str, str] = {}
        while True:
            with closing(start()) as engine:
                plan = self._walk(engine, tied)
            plan.kept |= self._kept_unseen(plan, left_out)
            more = self.tied_to([key for key in self.history.tries if key not in plan.kept])
            if more.keys() <= tied.keys():
                return plan
            tied = more | tied

    def tied_to(self, keys: Sequence[str]) -> dict[str, str]:
        tries = self.history.tries
        found = dragged_along(keys, ties(self.history.in_place(), self._can_undo))
        return {
            key: f"{path} is also the work of {tries[other].label}, which may run again"
            for key, (other, path) in found.items()
        }

    def _can_undo(self, effect: Effect, path: str) -> bool:
        """Only steps with no folder are sure to be undone in the right order."""
        earlier = effect.replaced.get(path)
        is_serial = all(self.history.tries[owner].workdir is None for owner in effect.owners)
        is_copied = earlier is None or self.history.has_copy(earlier)
        return is_serial and is_copied and path not in self.reads.given.inputs

    def _walk(self, engine: Engine, tied: dict[str, str]) -> ResumePlan:
        plan, visibility = ResumePlan(tied=tied), VisibilityTracker(self.history, self.workspace)
        while steps := engine.ready():
            for step, visible in zip(steps, self.visible(steps, visibility), strict=True):
                decision = self.decide(step, visible, tied)
                plan.steps.append((step, decision))
                if decision.action is not Action.RUN:
                    plan.kept.add(step.key)
                earlier = self.history.tries.get(step.key)
                if decision.action is Action.KEEP and earlier and self._can_publish(earlier):
                    visibility.add(step.key)
                    engine.finished(step, earlier.published)
        plan.later = engine.waiting_stages()
        return plan

    def _can_publish(self, earlier: Try) -> bool:
        is_aside = any(effect.aside for effect in self.history.effects_of(earlier.key))
        return earlier.published is not None or not is_aside

    def _kept_unseen(self, plan: ResumePlan, left_out: Sequence[str]) -> set[str]:
        """Those that --keep names, those before FROM, and if nothing runs those after TARGET."""
        kept = {key for step, _ in plan.steps[:1] for key in step.after}
        if all(decision.action is Action.KEEP for _, decision in plan.steps):
            kept.update(left_out)
        seen = {step.key for step, _ in plan.steps}
        return kept | {key for key in self.history.tries.keys() - seen if self.is_pinned(key)}

    def is_pinned(self, key: str) -> bool:
        """True if --keep holds on to the step's results."""
        each = self.history.tries[key]
        if not is_chosen(each.label, each.stage, self.rerun_options.keep):
            return False
        job = self.jobs.job_of(each)
        is_finished = job is not None and job.state is State.FINISHED
        return is_finished and not is_chosen(each.label, each.stage, self.rerun_options.rerun)
