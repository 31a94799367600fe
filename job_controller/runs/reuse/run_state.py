"""How a run stands against its analysis. It writes in the record, and never in the workspace."""

import fnmatch
import os
import re
import shlex
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

from job_controller.config.yaml_reader import suggestion
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.engines.interface import Engine
from job_controller.engines.parameters import with_texts
from job_controller.errors import ControllerError
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.attribution import WriteAttribution
from job_controller.runs.reuse.decision import Action
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.jobs import KnownJobs, Surroundings
from job_controller.runs.reuse.names import folders_above, is_litter
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan, ResumePlanner
from job_controller.runs.reuse.reads import Reads
from job_controller.runs.reuse.values import (
    FOLDER,
    Effect,
    Listing,
    Recipe,
    Try,
    VisibleInputs,
    digest_of,
    is_chosen,
    some,
)
from job_controller.runs.reuse.visibility import GivenFiles


def attribution_for(analysis: Analysis, run: RunFacts, history: History, jobs: KnownJobs) -> WriteAttribution:
    return WriteAttribution(
        history=history,
        workspace=Path(run.workspace),
        jobs=jobs,
        outputs=analysis.outputs,
        is_in_place=Path(run.workspace) == analysis.path.parent,
        is_users_folder=run.is_among_users_files,
    )


@dataclass
class RunState:
    analysis: Analysis
    run: RunFacts
    record: Record
    jobs: KnownJobs
    rerun_options: RerunOptions
    held: ExitStack
    """Removes temporary files."""
    cluster_data: ClusterData
    surroundings: Surroundings

    def __post_init__(self) -> None:
        self.workspace, self.history = Path(self.run.workspace), self.record.history()
        self.attribution = attribution_for(self.analysis, self.run, self.history, self.jobs)
        self.is_in_place = self.attribution.is_in_place
        self._basis_of_given: object = None

    @property
    def copied(self) -> Collection[str]:
        """The inputs of which the workspace has only a copy."""
        return () if self.is_in_place else self.run.inputs

    def catch_up(self, jobs: Sequence[Job], warn: Callable[[str], None]) -> None:
        """Takes in all that has happened since a run last held the workspace. `jobs` are the journal's."""
        jobs = [job for job in jobs if job.spec.workflow_uuid == self.run.id]
        if jobs and not self.history.tries:
            self._adopt(jobs)
        latest = {job.spec.key: job.id for job in jobs}
        with self.history.saving():
            for each in list(self.history.tries.values()):
                if not each.job and latest.get(each.key, "") != each.previous_job:
                    self.history.change_try(each.key, job=latest.get(each.key, ""))
        self.attribution.settle(self.run.inputs, watched=False)
        self.look_again()
        given = self.given
        if given.edited:
            warn(
                f"The workspace's copy of {some(given.edited)} was edited. That counts as a change, and the "
                f"run uses it in place of the one in {self.analysis.path.parent}. Delete the copy to go back."
            )
        if altered := self._altered_inputs():
            warn(
                f"These inputs changed while a step ran, which is taken as the step's doing: {some(altered)}"
            )

    def look_again(self) -> None:
        if (basis := (self.history.write_count, self.run.inputs)) != self._basis_of_given:
            self.given = GivenFiles(self.history, self.workspace, self.analysis, self.run.inputs)
            self._basis_of_given = basis
        aside = {key for each in self.history.effects.values() if each.aside for key in each.owners}
        tries = [each for key, each in self.history.tries.items() if key not in aside and not each.void]
        earlier = filter(None, map(self.jobs.job_of, tries))
        texts = self.analysis.workflow.texts(self.analysis.parameters)
        all_texts = [*texts, *(job.spec.pretty_command for job in earlier)]
        reads = Reads(self.history, self.workspace, self.given, self.jobs, all_texts, tries)
        self.planner = ResumePlanner(
            reads, self.cluster_data, self.surroundings, self.rerun_options, self.run.backend
        )

    def engine(self) -> Engine:
        given = (lambda: self._given_outline) if self.history.tries else None
        return self.analysis.workflow.start(self.analysis.parameters, self.workspace, given)

    def plan(self) -> ResumePlan:
        plan = self.planner.plan(self.engine, self.analysis.workflow.left_out)
        self._check_rerun_options(plan)
        self._refuse_doubtful_inputs(plan)
        return plan

    def doomed(self, plan: ResumePlan) -> list[Try]:
        """The tries whose jobs are under way with what may no longer hold."""
        others = (each for key, each in self.history.tries.items() if key not in plan.kept)
        return [each for each in others if (job := self.jobs.job_of(each)) and not job.state.is_final]

    def _adopt(self, jobs: Sequence[Job]) -> None:
        """A run of version 1, whose record holds no tries. What it does not say counts as unknown."""
        run, history, analysis = self.run, self.history, self.analysis
        self.attribution.settle(run.inputs)
        edited = digest_of(analysis.workflow.definition) != run.workflow or run.changed_parameters(analysis)
        published = {} if edited else self.record.published(run.id)
        inputs = Listing.of({path: c for path, c in run.inputs.items() if not is_litter(path)})
        # Version 1 counted serial steps from FROM.
        steps = analysis.workflow.preview(analysis.parameters, self.workspace)[0]
        keys = {(str(number), step.command): step.key for number, step in enumerate(steps, 1)}
        with history.saving():
            for job in {job.spec.key: job for job in jobs}.values():
                spec = job.spec
                attempt = Try(
                    key=keys.get((spec.key, spec.command), spec.key),
                    number=history.next_number(),
                    label=spec.workdir or spec.name or f"step {spec.key}",
                    stage="/".join(spec.key.split("/")[1::2]) or spec.name,
                    workdir=spec.workdir,
                    recipe=Recipe.of(spec),
                    visible=VisibleInputs(inputs),
                    job=job.id,
                    is_open=not job.state.is_final or job.progress.unfetched,
                    is_adopted=True,
                    published={"data": published[spec.key]} if spec.key in published else None,
                )
                history.put_try(attempt)
            finished = {job.id for job in jobs if job.state is State.FINISHED}
            _guess_effects(history, run, finished)

    def _refuse_doubtful_inputs(self, plan: ResumePlan) -> None:
        """Keeping the step would lose the user's edit, and running it would repeat its own."""
        for step, decision in plan.steps:
            if decision.action is Action.RUN or is_chosen(step.label, step.stage, self.rerun_options.keep):
                continue
            for effect in self.history.effects_of(step.key):
                doubtful = (path for path in effect.unproven or () if effect.wrote.get(path))
                if paths := [path for path in doubtful if path in self.given.inputs]:
                    name = shlex.quote(step.label)
                    raise ControllerError(
                        f"The input {some(paths)} changed while {step.label} ran, and its backend cannot "
                        f"tell who changed it. If you did, add --rerun {name}. "
                        f"If the step did, add --keep {name}."
                    )

    def _altered_inputs(self) -> set[str]:
        altered = (path for each in self.history.in_place() for path in each.replaced if each.wrote.get(path))
        return {path for path in altered if path in self.given.inputs}

    def _check_rerun_options(self, plan: ResumePlan) -> None:
        known = {(each.label, each.stage) for each in self.history.tries.values()}
        known |= {(step.label, step.stage) for step, _ in plan.steps} | {(name, name) for name in plan.later}
        for flag, patterns in (("--rerun", self.rerun_options.rerun), ("--keep", self.rerun_options.keep)):
            for pattern in patterns:
                if not any(is_chosen(label, stage, [pattern]) for label, stage in known):
                    hint = suggestion(pattern, sorted({stage for _, stage in known}))
                    raise ControllerError(f"{flag}: No step is named {pattern!r}. {hint}")

    @cached_property
    def _given_outline(self) -> Path:
        """Empty files in the places of the given ones, so that a parameter's glob finds no result."""
        outline = Path(os.path.realpath(self.held.enter_context(TemporaryDirectory())))
        names: set[str] = set()
        with_texts(dict(self.analysis.parameters), lambda text: names.add(os.path.basename(text)))
        # There may be very many, so only those whose names a parameter can fit.
        globs = (re.sub(r"[\[{].*", "*", name) for name in names if re.search(r"[*?\[{]", name))
        fits = re.compile("|".join(map(fnmatch.translate, globs)) or "/").match
        for path, content in sorted(self.given.files.items()):
            name = os.path.basename(path)
            if not (content.startswith((FOLDER, "link ")) or name in names or fits(name)):
                continue
            (outline / path).parent.mkdir(parents=True, exist_ok=True)
            if content == FOLDER:
                (outline / path).mkdir(exist_ok=True)
            elif content.startswith("link "):
                (outline / path).symlink_to(os.path.realpath(self.workspace / path))
            else:
                (outline / path).touch()
        return outline


def _guess_effects(history: History, run: RunFacts, finished: set[str]) -> None:
    """A step's folder is its own. Any other file may be that of any finished step that has no folder."""
    workdirs = {each.workdir: (key,) for key, each in history.tries.items() if each.workdir}
    serial = tuple(key for key, each in history.tries.items() if not each.workdir and each.job in finished)
    wrote: dict[tuple[str, ...], dict[str, str | None]] = {}
    for path, seen in history.seen.items():
        owners = next((workdirs[each] for each in (path, *folders_above(path)) if each in workdirs), serial)
        is_own_folder = run.workspace == str(Path(run.reana_yaml).parent) and owners is serial
        if owners and path not in run.inputs and not is_own_folder:
            wrote.setdefault(owners, {})[path] = seen.content
    for owners, files in wrote.items():
        history.put_effect(Effect(number=history.next_number(), owners=owners, wrote=files))
