"""One run of an analysis in one workspace: the checks, the preparation, and then the driver."""

import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from job_controller.config.file import Config
from job_controller.core import journal
from job_controller.core.controller import Controller
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.jobs import Job
from job_controller.engines.interface import ClusterGlobs, Engine, Needs, WorkflowStep, secrets_for
from job_controller.engines.self_resuming import SelfResumingWorkflow
from job_controller.errors import ControllerError
from job_controller.runs.backends import backend_for, check_needs
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.driver import Driver, Outcome
from job_controller.runs.interrupts import Interrupts
from job_controller.runs.left_results import LeftResults
from job_controller.runs.progress import Progress
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts, workflow_digest
from job_controller.runs.resuming import announce_parameters, run_to_resume, take_in_edits
from job_controller.runs.reuse.judge import Plan, Wishes
from job_controller.runs.reuse.keeper import Keeper
from job_controller.runs.reuse.receipts import from_receipts
from job_controller.runs.reuse.shelf import Shelf
from job_controller.runs.reuse.survey import Survey
from job_controller.runs.reuse.values import FOLDER, some
from job_controller.runs.self_resuming import EngineKeeper, announce_reasons, update_inputs
from job_controller.runs.workspaces import Mark, Workspace, is_workspace
from job_controller.watching.wording import counted, label
from job_controller.workspace.paths import show_some
from job_controller_agent.files.removal import remove_tree

CONTROLLER_LOG = "controller.log"


@contextmanager
def checked_run(
    analysis: Analysis,
    config: Config,
    path: Path,
    backend: str,
    progress: Progress,
    *,
    resume: Wishes | None = None,
    leave: Sequence[str] | None = None,
) -> Iterator["Run"]:
    """A run that is ready to start. Until it does, nothing is written in the workspace.

    Without `leave`, a resumed run has the patterns that it had before.
    """
    workspace = Workspace(path)
    analysis.workflow.check(analysis.parameters, workspace.path)
    home = Home.of_run(config.state_dir, workspace.path)
    with ExitStack() as held:
        held.callback(workspace.release)
        if is_workspace(workspace.path):
            workspace.claim()
        try:
            controller = Controller(config, home)
        except HomeInUse:
            raise workspace.in_use() from None
        unused = held.enter_context(ExitStack())
        held.enter_context(logging_to(home.folder / CONTROLLER_LOG))
        held.callback(controller.close)
        record = held.enter_context(closing(Record(home)))
        try:
            yield Run(analysis, controller, record, workspace, backend, progress, resume, leave)
        finally:
            if not record.runs() and not controller.jobs():
                unused.callback(remove_tree, home.folder)


class Run:
    def __init__(
        self,
        analysis: Analysis,
        controller: Controller,
        record: Record,
        workspace: Workspace,
        backend: str,
        progress: Progress,
        resume: Wishes | None,
        leave: Sequence[str] | None,
    ) -> None:
        self.analysis = analysis
        self.controller = controller
        self.workspace = workspace
        self._record = record
        self._progress = progress
        self._resume = resume
        self._mark = workspace.mark()
        self._refuse_jobs_of_another_home()
        self.facts = self._resumed(backend) if resume else self._new(backend)
        if leave is not None:
            self.facts = replace(self.facts, leave=leave)
        self._left = LeftResults(
            controller=controller,
            workspace=workspace.path,
            patterns=self.facts.leave,
            outputs=analysis.outputs,
            progress=progress,
        )
        self._check_backends()
        self._cluster_data = ClusterData(
            lambda name: controller.backend(controller.config.backend_name(self.facts.backend or name))
        )
        self.analysis = self._cluster_data.given_to(analysis)
        if isinstance(analysis.workflow, ClusterGlobs) and any(
            each.options.get("cluster_folders") for each in analysis.workflow.needs
        ):
            self.analysis.workflow.preview(analysis.parameters, workspace.path)  # a glob may find nothing

    def execute(
        self,
        interrupts: Interrupts,
        on_finished: Callable[[WorkflowStep], None] = lambda step: None,
        *,
        keep_going: bool = False,
        on_under_way: Callable[[], None] = lambda: None,
    ) -> Outcome:
        self.workspace.claim()
        if not self._resume:
            self._cancel(self.controller.live_jobs(), "belong to an earlier run that cannot be resumed")
            self._record.begin(self.facts)
        with ExitStack() as held, _writing_workspace():
            engine, keeper, shelf = self._engine_and_keeper(held)
            engine.fetch_with(self._left.bring)
            self.controller.start()
            outcome = Driver(
                controller=self.controller,
                engine=engine,
                keeper=keeper,
                submit=self._submit,
                on_finished=on_finished,
                progress=self._progress,
                interrupts=interrupts,
                keep_going=keep_going,
                on_under_way=on_under_way,
            ).run()
            keeper.close(succeeded=outcome.succeeded)
            if outcome.succeeded and shelf:
                try:
                    engine.deliver(shelf.set_aside)
                    self._left.bring_outputs()
                except ControllerError as error:
                    outcome.error = str(error)
        if outcome.succeeded:
            self._left.announce()
        if shelf and shelf.holds_files():
            self._progress.say(f"What this run replaced is kept in {shelf.folder}")
        for warning in engine.skipped() if outcome.succeeded else ():
            self._progress.warn(warning)
        return outcome

    def leftovers(self, output: str) -> list[str]:
        """The files at or under this path that are neither inputs nor the work of this run."""
        if isinstance(self.analysis.workflow, SelfResumingWorkflow):
            return []
        history, output = self._survey.history, os.path.normpath(output)
        return [
            path
            for path, seen in history.seen.items()
            if (path == output or path.startswith(f"{output}/")) and seen.content != FOLDER
            if not history.effects_on(path) and path not in self.analysis.inputs.contents
            if not self.analysis.is_delivered(path)
        ]

    def _engine_and_keeper(self, held: ExitStack) -> tuple[Engine, Keeper | EngineKeeper, Shelf | None]:
        if not self._record.is_prepared(self.facts.id):
            self._prepare()
            self._record.update(self.facts.brought_up_to(self.analysis))
            self._record.set_prepared(self.facts.id)
        if isinstance(self.analysis.workflow, SelfResumingWorkflow):
            return *self._self_resuming(self.analysis.workflow), None
        survey, shelf, plan = self._get_ready(held)
        keeper = Keeper(survey, shelf, plan, self._progress.say if self._resume else lambda text: None)
        return survey.engine(), keeper, shelf

    def _self_resuming(self, workflow: SelfResumingWorkflow) -> tuple[Engine, EngineKeeper]:
        if self._resume:
            announce_parameters(self.facts, self.analysis, self._progress.say)
            announce_reasons(workflow, self.analysis, self.workspace, self._resume, self._progress)
            update_inputs(
                self.analysis.inputs, self._record.runs()[-1].inputs, self.workspace, self._progress
            )
            self._record.update(self.facts.brought_up_to(self.analysis))
        engine = workflow.start(self.analysis.parameters, self.workspace.path)
        keeper = EngineKeeper(self.controller, engine, self._progress)
        keeper.hand_over(self._resume or Wishes())
        return engine, keeper

    def _get_ready(self, held: ExitStack) -> tuple[Survey, Shelf, Plan]:
        survey = self._survey = Survey(
            self.analysis,
            self._record.runs()[-1],
            self._record,
            self.controller.job,
            self._resume or Wishes(),
            held,
            self._cluster_data,
            partial(from_receipts, self.controller, self.workspace.path),
        )
        shelf = Shelf(survey.history, survey.accounts, self.workspace, self._progress.warn)
        self._left.set_lost_aside(survey.history, shelf.set_aside)
        if not self._resume:
            survey.settle()
            survey.look_again()
            return survey, shelf, Plan()
        announce_parameters(self.facts, self.analysis, self._progress.say)
        survey.catch_up(self.controller.jobs(), self._progress.warn)
        plan = survey.plan()
        if doomed := survey.doomed(plan):
            jobs = [self.controller.job(each.job) for each in doomed]
            self._cancel(jobs, "began before an edit that may change their results")
            survey.settle()
            survey.look_again()
            plan = survey.plan()
        take_in_edits(survey, plan, shelf, self.workspace, self._progress.warn)
        survey.run = self.facts.brought_up_to(self.analysis)
        self._record.update(survey.run)
        survey.look_again()
        return survey, shelf, plan

    def _new(self, backend: str) -> RunFacts:
        live, runs = self.controller.live_jobs(), self._record.runs()
        is_resumable = runs and self._mark and self._mark.run_id == runs[-1].id
        if live and is_resumable and runs[-1].reana_yaml == str(self.analysis.path):
            raise ControllerError(
                f"An earlier run in {self.workspace.path} was cut off, and {len(live)} of its jobs "
                "may still be running. Continue it with --resume, which also takes edits in, "
                "stop it with `job-controller cancel --run`, or choose another --workspace."
            )
        return RunFacts(
            id=str(uuid.uuid4()),
            started=time.time(),
            reana_yaml=str(self.analysis.path),
            workspace=str(self.workspace.path),
            backend=backend,
            workflow=workflow_digest(self.analysis),
            parameters=self.analysis.parameters,
            inputs=self.analysis.inputs.contents,
            overrides=self.analysis.overrides,
        )

    def _resumed(self, backend: str) -> RunFacts:
        run = run_to_resume(self._record, self.workspace, self.analysis, self.controller.config.state_dir)
        return replace(run, backend=backend or run.backend)

    def _refuse_jobs_of_another_home(self) -> None:
        if self._mark is None or self._mark.home == os.path.realpath(self.controller.home.folder):
            return
        folder = Path(self._mark.home)
        if os.path.exists(folder / journal.FILE_NAME):
            with closing(journal.Journal(folder)) as other:
                live = [job for job in other.jobs() if not job.state.is_final]
            if any(job.spec.workspace == str(self.workspace.path) for job in live):
                raise ControllerError(
                    f"A run with the state_dir {folder.parent.parent} was cut off in {self.workspace.path}, "
                    "and its jobs may still be running. "
                    "Use its config and --resume, or choose another --workspace."
                )

    def _backend_for(self, needs: Needs) -> str:
        return backend_for(needs, self.controller.config, self.facts.backend)

    def _check_backends(self) -> None:
        names = dict.fromkeys(job.spec.backend for job in self.controller.live_jobs())
        for needs in self.analysis.workflow.needs:
            name = self._backend_for(needs)
            names[name] = None
            check_needs(needs, self.controller.backend(name), self.workspace.path, self.facts.id)
        for name in names:
            try:
                self.controller.backend(name).check()
            except ControllerError as error:
                raise ControllerError(f"The backend {name!r} cannot run jobs: {error}") from error
        self._left.check(names)

    def _cancel(self, jobs: Sequence[Job], why: str) -> None:
        """Their results would land among the new ones."""
        if not jobs:
            return
        self._progress.warn(
            f"{counted(len(jobs), 'job')} may still be running, and must be cancelled first. "
            f"They {why}: {some(map(label, jobs), 50)}"
        )
        if not self._progress.confirm("Cancel them and go on?"):
            raise ControllerError(
                "Nothing was cancelled. With --resume, --keep STEP lets a job go on despite an edit."
            )
        ids = [job.id for job in jobs]
        self.controller.cancel(ids)
        self.controller.start()
        self.controller.wait(ids)

    def _prepare(self) -> None:
        aside, moved = self.workspace.aside_folder(), []

        def set_aside(path: str) -> None:
            (aside / path).parent.mkdir(parents=True, exist_ok=True)
            (self.workspace.path / path).rename(aside / path)
            moved.append(os.fsencode(path))

        copied: defaultdict[str, set[str]] = defaultdict(set)
        for run in self._record.runs():
            for path, content in run.inputs.items():
                copied[path].add(content)
        self.workspace.set_mark(Mark(self.facts.id, os.path.realpath(self.controller.home.folder)))
        try:
            for path in self._earlier_step_folders():
                set_aside(path)
            self.analysis.inputs.copy_to(self.workspace, copied, set_aside)
        finally:
            if moved:
                self._progress.warn(f"What was in the way of this run is kept in {aside}: {show_some(moved)}")

    def _earlier_step_folders(self) -> list[str]:
        """A publisher's glob would take the files in them for results of this run."""
        if self._mark is None:
            return []
        names = {job.spec.workdir.split("/")[0] for job in self.controller.jobs() if job.spec.workdir}
        if self.workspace.path == self.analysis.path.parent:
            names -= self.analysis.inputs.contents.keys()
        return sorted(name for name in names if os.path.lexists(self.workspace.path / name))

    def _submit(self, steps: Sequence[WorkflowStep]) -> Sequence[Job]:
        specs = [
            step.spec(self.workspace.path, self._backend_for(step.needs), self.facts.id) for step in steps
        ]
        for spec in specs:
            if folder := spec.second_mount[0] if spec.second_mount else spec.workdir:
                with _writing_workspace():
                    (self.workspace.path / folder).mkdir(parents=True, exist_ok=True)
        secrets = secrets_for(step.needs for step in steps)
        return self.controller.submit_all(list(map(self._left.ask_for, steps, specs)), environment=secrets)


@contextmanager
def _writing_workspace() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ControllerError(
            f"Cannot prepare the workspace: {error}. Check that its disk has room and nothing is in the way."
        ) from error


@contextmanager
def logging_to(path: Path) -> Iterator[None]:
    """Users get what matters as jobs' reasons. The rest, with any traceback, goes to a file."""
    handler = logging.FileHandler(path, delay=True, errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
