"""How a run stands against its analysis. It writes in the record, and never in the workspace."""

import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from job_controller.config.yaml_reader import suggestion
from job_controller.core.jobs import Job
from job_controller.engines.interface import Engine
from job_controller.errors import ControllerError
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.adoption import adopt
from job_controller.runs.reuse.attribution import Publishers, WriteAttribution
from job_controller.runs.reuse.decision import Action
from job_controller.runs.reuse.jobs import KnownJobs
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan, ResumePlanner
from job_controller.runs.reuse.reads import Reads
from job_controller.runs.reuse.surroundings import Surroundings
from job_controller.runs.reuse.values import FOLDER, Try, is_chosen, some
from job_controller.runs.reuse.visibility import GivenFiles


class RunState:
    def __init__(
        self,
        analysis: Analysis,
        run: RunFacts,
        record: Record,
        jobs: KnownJobs,
        rerun_options: RerunOptions,
        held: ExitStack,
        cluster_data: ClusterData,
        surroundings: Surroundings,
        publishers: Publishers = lambda paths: {},
    ) -> None:
        """`held` removes temporary files."""
        self.analysis, self.run, self.rerun_options = analysis, run, rerun_options
        self.workspace = Path(run.workspace)
        self.history = record.history()
        self.is_in_place = self.workspace == analysis.path.parent
        self.attribution = WriteAttribution(
            history=self.history,
            workspace=self.workspace,
            jobs=jobs,
            publishers=publishers,
            outputs=analysis.outputs,
            is_in_place=self.is_in_place,
            is_users_folder=run.is_among_users_files,
        )
        self._surroundings = surroundings
        self._record = record
        self.jobs = jobs
        self._held = held
        self._cluster_data = cluster_data
        self._outline: Path | None = None

    @property
    def copied(self) -> Collection[str]:
        """The inputs of which the workspace has only a copy."""
        return () if self.is_in_place else self.run.inputs

    def catch_up(self, jobs: Sequence[Job], warn: Callable[[str], None]) -> None:
        """Takes in all that has happened since a run last held the workspace. `jobs` are the journal's."""
        jobs = [job for job in jobs if job.spec.workflow_uuid == self.run.id]
        if jobs and not self.history.tries:
            adopt(self.run, jobs, self._record, self.attribution, self.analysis)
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
        if altered := [p for p in given.inputs if self._was_altered(p)]:
            warn(
                f"These inputs changed while a step ran, which is taken as the step's doing: {some(altered)}"
            )

    def look_again(self) -> None:
        self.given = GivenFiles(self.history, self.workspace, self.analysis, self.run.inputs)
        aside = {key for each in self.history.effects.values() if each.aside for key in each.owners}
        tries = [each for key, each in self.history.tries.items() if key not in aside and not each.void]
        earlier = filter(None, map(self.jobs.job_of, tries))
        texts = self.analysis.workflow.texts(self.analysis.parameters)
        self.planner = ResumePlanner(
            history=self.history,
            workspace=self.workspace,
            reads=Reads(
                history=self.history,
                workspace=self.workspace,
                given=self.given,
                observation_of=self.jobs.observation_of,
                all_texts=[*texts, *(job.spec.pretty_command for job in earlier)],
                all_tries=tries,
            ),
            jobs=self.jobs,
            cluster_data=self._cluster_data,
            surroundings=self._surroundings,
            rerun_options=self.rerun_options,
            backend=self.run.backend,
        )

    def engine(self) -> Engine:
        given = self._given_outline if self.history.tries else None
        return self.analysis.workflow.start(self.analysis.parameters, self.workspace, given)

    def plan(self) -> ResumePlan:
        plan = self.planner.plan(self.engine, self.analysis.workflow.left_out)
        self._check_rerun_options(plan)
        self._refuse_doubtful_inputs(plan)
        return plan

    def doomed(self, plan: ResumePlan) -> list[Try]:
        """The tries whose jobs are under way with what may no longer hold."""
        jobs = (
            (each, self.jobs.job_of(each)) for key, each in self.history.tries.items() if key not in plan.kept
        )
        return [each for each, job in jobs if job and not job.state.is_final]

    def _refuse_doubtful_inputs(self, plan: ResumePlan) -> None:
        """Keeping the step would lose the user's edit, and running it would repeat its own."""
        inputs = self.given.inputs
        for step, decision in plan.steps:
            if decision.action is Action.RUN or is_chosen(step.label, step.stage, self.rerun_options.keep):
                continue
            for effect in self.history.effects_of(step.key):
                if paths := [
                    path for path in effect.unproven or () if path in inputs and effect.wrote.get(path)
                ]:
                    name = shlex.quote(step.label)
                    raise ControllerError(
                        f"The input {some(paths)} changed while {step.label} ran, and its backend cannot "
                        f"tell who changed it. If you did, add --rerun {name}. "
                        f"If the step did, add --keep {name}."
                    )

    def _was_altered(self, path: str) -> bool:
        return any(effect.wrote[path] and path in effect.replaced for effect in self.history.effects_on(path))

    def _check_rerun_options(self, plan: ResumePlan) -> None:
        known = {(each.label, each.stage) for each in self.history.tries.values()}
        known |= {(step.label, step.stage) for step, _ in plan.steps} | {(name, name) for name in plan.later}
        for flag, patterns in {
            "--rerun": self.rerun_options.rerun,
            "--keep": self.rerun_options.keep,
        }.items():
            for pattern in patterns:
                if not any(is_chosen(label, stage, [pattern]) for label, stage in known):
                    hint = suggestion(pattern, sorted({stage for _, stage in known}))
                    raise ControllerError(f"{flag}: No step is named {pattern!r}. {hint}")

    def _given_outline(self) -> Path:
        """Empty files in the places of the given ones, so that a parameter's glob finds no result."""
        if self._outline is None:
            self._outline = Path(os.path.realpath(self._held.enter_context(TemporaryDirectory())))
            _outline(self.given.files, self.workspace, self._outline)
        return self._outline


def _outline(files: Mapping[str, str], workspace: Path, folder: Path) -> None:
    for path, content in sorted(files.items()):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        if content == FOLDER:
            (folder / path).mkdir(exist_ok=True)
        elif content.startswith("link "):
            (folder / path).symlink_to(os.path.realpath(workspace / path))
        else:
            (folder / path).touch()
