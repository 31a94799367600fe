"""How a run stands against its analysis. It writes in the record, and never in the workspace."""

import math
import os
import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from job_controller.config.file import Config
from job_controller.config.yaml_reader import suggestion
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.states import State
from job_controller.engines.interface import Engine
from job_controller.errors import ControllerError
from job_controller.runs.backends import LOCAL, uses_images
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.adoption import adopt
from job_controller.runs.reuse.attribution import Publishers, WriteAttribution
from job_controller.runs.reuse.decision import Action
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan, ResumePlanner
from job_controller.runs.reuse.values import FOLDER, Try, is_chosen, some
from job_controller.runs.reuse.visibility import GivenFiles
from job_controller.watching.remote_status import ask_backend


class RunState:
    def __init__(
        self,
        analysis: Analysis,
        run: RunFacts,
        record: Record,
        job: Callable[[str], Job],
        rerun_options: RerunOptions,
        held: ExitStack,
        cluster_data: ClusterData,
        config: Config,
        publishers: Publishers = lambda paths: {},
    ) -> None:
        """`job` raises KeyError for one that the journal no longer has. `held` removes temporary files."""
        self.analysis, self.run, self.rerun_options = analysis, run, rerun_options
        self.workspace = Path(run.workspace)
        self.history = record.history()
        self.is_in_place = self.workspace == analysis.path.parent
        self.attribution = WriteAttribution(
            history=self.history,
            workspace=self.workspace,
            job_of=self.job_of,
            publishers=publishers,
            outputs=analysis.outputs,
            is_in_place=self.is_in_place,
            is_users_folder=run.is_among_users_files,
        )
        self._config = config
        self._record = record
        self._job = job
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
            adopt(self.run, jobs, self._record, self.history, self.analysis)
        latest = {job.spec.key: job.id for job in jobs}
        with self.history.saving():
            for each in list(self.history.tries.values()):
                if not each.job and latest.get(each.key, "") != each.previous_job:
                    self.history.change_try(each.key, job=latest.get(each.key, ""))
        outside = self.settle(watched=False)
        self.look_again()
        given = self.planner.given
        if given.edited:
            warn(
                f"The workspace's copy of {some(given.edited)} was edited. That counts as a change, and the "
                f"run uses it in place of the one in {self.analysis.path.parent}. Delete the copy to go back."
            )
        if altered := [p for p in given.inputs.files if self._was_altered(p)]:
            warn(
                f"These inputs changed while a step ran, which is taken as the step's doing: {some(altered)}"
            )
        loose = [
            path
            for path in set(outside) - given.named - given.inputs.files.keys() - self.run.inputs.keys()
            if self.history.content(path) != FOLDER and not self.history.effects_on(path)
            if not self.analysis.is_delivered(path)
        ]
        if loose and not self.is_in_place:
            warn(
                f"{some(loose)} changed in the workspace. That is no input, so it counts only for steps "
                "that name it. Use --rerun for any other that reads it."
            )

    def settle(self, *, watched: bool = True, also: Collection[str] = ()) -> list[str]:
        """Closes the tries whose jobs have ended, and `also` these, whose files will never be fetched."""
        ended = set(also)
        for key, each in self.history.tries.items():
            job = self.job_of(each) if each.is_open else None
            if each.is_open and (job is None or (job.state.is_final and not job.progress.unfetched)):
                ended.add(key)
        return self.attribution.settle(ended, self.run.inputs, None if watched else self._last_write)

    def look_again(self) -> None:
        given = GivenFiles(self.analysis, self.run.inputs, self.history, self.workspace)
        self.planner = ResumePlanner(
            history=self.history,
            workspace=self.workspace,
            given=given,
            rerun_options=self.rerun_options,
            job_of=self.job_of,
            cluster_data=self._cluster_data,
            uses_image=lambda step: uses_images(self._config, self.run.backend or step.needs.backend),
        )

    def job_of(self, attempt: Try) -> Job | None:
        try:
            return self._job(attempt.job)
        except KeyError:
            return None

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
        jobs = ((each, self.job_of(each)) for key, each in self.history.tries.items() if key not in plan.kept)
        return [each for each, job in jobs if job and not job.state.is_final]

    def _last_write(self, attempt: Try) -> float:
        """When its job could last write in the workspace, by this machine's clock. Infinite if unknown."""
        job = self.job_of(attempt)
        if job is None or job.state is State.ACCEPTED:
            return 0
        if job.state.is_final:
            return job.times[job.state.value]
        if job.progress.generation is not None:  # it is staged, and writes here only once it is collected
            return math.inf if job.state in (State.COLLECTING, State.SALVAGING) else 0
        settings = self._config.backends.get(job.spec.backend)
        if settings is None or settings.type != LOCAL:
            return math.inf
        home = Home.of_run(self._config.state_dir, self.workspace)
        return ask_backend(self._config, home, job.spec.backend, [job])[job.id].ended_at or math.inf

    def _refuse_doubtful_inputs(self, plan: ResumePlan) -> None:
        """Keeping the step would lose the user's edit, and running it would repeat its own."""
        inputs = self.planner.given.inputs.files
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
            _outline(self.planner.given.files, self.workspace, self._outline)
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
