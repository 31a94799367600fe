"""One run of an analysis in one workspace: the checks, the preparation, and then the driver."""

import copy
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from job_controller.backend import Backend
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.jobs import Job
from job_controller.engines.interface import Engine, Needs, SelfResumingWorkflow, WorkflowStep, secrets_for
from job_controller.errors import ControllerError
from job_controller.runs import preparation
from job_controller.runs.backends import backend_for, build_environments, check_backend, check_needs
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.driver import Driver, Outcome
from job_controller.runs.left_results import LeftResults
from job_controller.runs.progress import Progress, UploadNotice
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.backup import ResultBackup
from job_controller.runs.reuse.executor import ResumeExecutor
from job_controller.runs.reuse.jobs import KnownJobs, Surroundings
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan
from job_controller.runs.reuse.run_state import RunState
from job_controller.runs.reuse.values import FOLDER, some
from job_controller.runs.run_monitor import Interrupts, logging_to
from job_controller.runs.self_resuming import EngineExecutor, announce_reasons, outdated_steps, update_inputs
from job_controller.runs.workspaces import Workspace, is_workspace
from job_controller.watching.wording import counted
from job_controller.workspace.left_results.store import RemoteResultStore
from job_controller_agent.files.removal import remove_tree


@contextmanager
def checked_run(
    analysis: Analysis,
    config: Config,
    path: Path,
    backend: str,
    progress: Progress,
    *,
    resume: RerunOptions | None = None,
    leave: Sequence[str] | None = None,
) -> Iterator["Run"]:
    """A run that is ready to start. Until it does, nothing is written in the workspace.

    Without `leave`, a resumed run has the patterns that it had before.
    """
    workspace = Workspace(path)
    # `compare` runs one analysis on several backends.
    analysis = replace(analysis, workflow=copy.copy(analysis.workflow))
    analysis.check(config, backend, workspace.path)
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
        held.enter_context(logging_to(home))
        held.callback(controller.close)
        record = held.enter_context(closing(Record(home)))
        try:
            preparation.refuse_jobs_of_another_home(workspace, home)
            if resume:
                earlier = preparation.run_to_resume(record, workspace, analysis, config.state_dir)
                facts = replace(earlier, backend=backend or earlier.backend)
                resume = resume.by_label(controller.jobs())
            else:
                facts = preparation.new_run(analysis, controller, record, workspace, backend)
            facts = facts if leave is None else replace(facts, leave=leave)
            yield Run(analysis, controller, workspace, facts, record, progress, resume)
        finally:
            if not record.runs() and not controller.jobs():
                unused.callback(remove_tree, home.folder)


@dataclass
class Run:
    analysis: Analysis
    controller: Controller
    workspace: Workspace
    facts: RunFacts
    _record: Record
    _progress: Progress
    _resume: RerunOptions | None

    def __post_init__(self) -> None:
        analysis, controller, path = self.analysis, self.controller, self.workspace.path
        self._surroundings = Surroundings(controller.config, controller.backend)
        self._left = LeftResults(controller, path, self._progress, self.facts.leave, analysis.outputs)
        self._follows_links = self.facts.in_users_folder or analysis.path.is_relative_to(path)
        self._check_backends()
        self._cluster_data = ClusterData(
            lambda name: controller.backend(controller.config.backend_name(self.facts.backend or name))
        )
        self._cluster_data.give_to(analysis.workflow)
        folders = (each.options.get("cluster_folders") for each in analysis.workflow.needs)
        if analysis.workflow.cluster_glob and any(folders):
            analysis.workflow.preview(analysis.parameters, path)  # a glob may find nothing

    def execute(
        self,
        interrupts: Interrupts,
        on_finished: Callable[[WorkflowStep], None] = lambda step: None,
        *,
        keep_going: bool = False,
        on_under_way: Callable[[], None] = lambda: None,
    ) -> Outcome:
        self.workspace.claim()
        self.controller.workspaces.on_upload = UploadNotice(self._progress.say, self.analysis.inputs.at_home)
        self.controller.workspaces.left_out = self.left_out
        if not self._resume:
            self._cancel(self.controller.live_jobs(), "belong to an earlier run that cannot be resumed")
            self._record.begin(self.facts)
        with ExitStack() as held, preparation.writing_workspace():
            run, workflow, backup = self._prepared(), self.analysis.workflow, None
            executor: ResumeExecutor | EngineExecutor
            if isinstance(workflow, SelfResumingWorkflow):
                engine, executor = self._self_resuming(workflow, run)
            else:
                executor, backup = self._get_ready(run, held)
                engine = self._state.engine()
            self.controller.start()
            outcome = Driver(
                controller=self.controller,
                engine=engine,
                executor=executor,
                submit=self._submit,
                on_finished=on_finished,
                progress=self._progress,
                interrupts=interrupts,
                keep_going=keep_going,
                on_under_way=on_under_way,
            ).run(self._left.bring)
            executor.close(succeeded=outcome.succeeded)
            if not (backup or interrupts.exit_code):
                self._left.remove_deleted()
            if outcome.succeeded:
                try:
                    if backup:
                        engine.deliver(backup.set_aside)
                    self._left.bring_outputs()
                    if workflow.delivery_folder:
                        self._state.attribution.settle()  # for `why`, which is asked about the copies
                except ControllerError as error:
                    outcome.error = str(error)
        if outcome.succeeded:
            self._left.announce()
        if backup and backup.holds_files():
            self._progress.say(f"What this run replaced is kept in {backup.folder}")
        for name in engine.waiting_stages() if outcome.succeeded else ():
            self._progress.warn(f"The stage {name} never ran: a stage that it waits for made no step.")
        return outcome

    def leftovers(self, output: str) -> list[str]:
        """The files at or under this path that are neither inputs nor the work of this run."""
        if isinstance(self.analysis.workflow, SelfResumingWorkflow):
            return []
        history, output = self._state.history, os.path.normpath(output)
        return [
            path
            for path, seen in history.seen.items()
            if (path == output or path.startswith(f"{output}/")) and seen.content != FOLDER
            if not history.effects_on(path) and path not in self.analysis.inputs.contents
            if not self.analysis.is_delivered(path)
        ]

    def _prepared(self) -> RunFacts:
        """The run as the workspace has it, before any edit is taken in."""
        if not self._record.is_prepared(self.facts.id):
            preparation.prepare(
                self.analysis, self.controller, self._record, self.workspace, self._progress.warn
            )
            self._record.update(self.facts.brought_up_to(self.analysis))
            self._record.set_prepared(self.facts.id)
        return replace(self._record.runs()[-1], backend=self.facts.backend)

    def _self_resuming(self, workflow: SelfResumingWorkflow, run: RunFacts) -> tuple[Engine, EngineExecutor]:
        jobs, home = self.controller.jobs(), self.controller.home
        outdated = outdated_steps(jobs, run, self.analysis, home, self._surroundings)
        if self._resume:
            preparation.announce_parameters(self.facts, self.analysis, self._progress.say)
            announce_reasons(
                workflow,
                self.analysis.parameters,
                self.workspace.path,
                self._resume,
                outdated,
                self._progress.say,
            )
            update_inputs(self.analysis.inputs, run.inputs, self.workspace, self._progress.warn)
            self._record.update(self.facts.brought_up_to(self.analysis))
        rerun = self._resume.rerun if self._resume else ()
        executor = EngineExecutor(self.controller, workflow, self._progress.say, run, rerun)
        # Before the controller starts, so that the engine sees the jobs as the workspace does.
        workflow.take_over(self.controller.jobs(), [*rerun, *outdated], executor.stop, self._progress.say)
        return workflow.start(self.analysis.parameters, self.workspace.path), executor

    def _get_ready(self, run: RunFacts, held: ExitStack) -> tuple[ResumeExecutor, ResultBackup]:
        known, options = KnownJobs.of(self.controller), self._resume or RerunOptions()
        state = self._state = RunState(
            self.analysis, run, self._record, known, options, held, self._cluster_data, self._surroundings
        )
        backup = ResultBackup(state.attribution, self.workspace, self._progress.warn)
        self._left.set_lost_aside(state.history, backup.set_aside)
        if not self._resume:
            state.attribution.settle(state.run.inputs)
            state.look_again()
            return ResumeExecutor(state, backup, ResumePlan(), lambda text: None), backup
        preparation.announce_parameters(self.facts, self.analysis, self._progress.say)
        state.catch_up(self.controller.jobs(), self._progress.warn)
        plan = state.plan()
        if doomed := state.doomed(plan):
            jobs = [self.controller.job(each.job) for each in doomed]
            self._cancel(jobs, "began before an edit that may change their results")
            state.attribution.settle(state.run.inputs)
            state.look_again()
            plan = state.plan()
        preparation.take_in_edits(state, plan, backup, self.workspace, self._progress.warn)
        state.run = self.facts.brought_up_to(self.analysis)
        self._record.update(state.run)
        state.look_again()
        return ResumeExecutor(state, backup, plan, self._progress.say), backup

    @property
    def left_out(self) -> dict[bytes, bytes]:
        """What stayed at home and so is not in the workspace, with the originals. Outputs are made anew."""
        inputs, outputs = self.analysis.inputs, [os.path.normpath(path) for path in self.analysis.outputs]
        if self.workspace.path == inputs.folder.resolve():
            return {}
        paths = (os.fsdecode(path.rstrip(b"/")) for path in inputs.at_home)
        return {
            os.fsencode(path): bytes(inputs.folder.absolute() / path)
            for path in paths
            if not any(fnmatchcase(path, each) or each.startswith(f"{path}/") for each in outputs)
        }

    def _backend_for(self, needs: Needs) -> Backend:
        return self.controller.backend(backend_for(needs, self.controller.config, self.facts.backend))

    def _check_backends(self) -> None:
        backends = [self.controller.backend(job.spec.backend) for job in self.controller.live_jobs()]
        for needs in self.analysis.workflow.needs:
            backends.append(self._backend_for(needs))
            check_needs(needs, backends[-1], self.workspace.path, self.facts.id)
        for backend in {each.context.name: each for each in backends}.values():
            check_backend(backend)
        if self.facts.leave and not any(isinstance(each, RemoteResultStore) for each in backends):
            self._progress.warn("--leave has no effect: every step writes straight into the workspace.")
        build_environments(self.analysis.workflow.needs, self._backend_for, self._progress.say)

    def _cancel(self, jobs: Sequence[Job], why: str) -> None:
        """Their results would land among the new ones."""
        if not jobs:
            return
        self._progress.warn(
            f"{counted(len(jobs), 'job')} may still be running, and must be cancelled first. "
            f"They {why}: {some((job.label for job in jobs), 50)}"
        )
        refusal = "Nothing was cancelled. With --resume, --keep STEP lets a job go on despite an edit."
        self._progress.confirm("Cancel them and go on?", refusal)
        ids = [job.id for job in jobs]
        self.controller.cancel(ids)
        self.controller.start()
        self.controller.wait(ids)

    def _submit(self, steps: Sequence[WorkflowStep]) -> Sequence[Job]:
        path = self.workspace.path
        specs = [step.spec(path, self._backend_for(step.needs).context.name, self.facts.id) for step in steps]
        self._follows_links = self._follows_links or any(spec.outside_inputs["sent"] for spec in specs)
        if self._follows_links:
            self.controller.workspaces.add_results(str(self.workspace.path), self._own_files())
            shared = (*self.analysis.inputs.wanted, *self.analysis.outputs)
            specs = [replace(each, declared=(*(each.declared or ()), *shared)) for each in specs]
        else:
            specs = [replace(each, declared=None) for each in specs]  # it holds only inputs and results
        for spec in specs:
            if folder := spec.second_mount[0] if spec.second_mount else spec.workdir:
                with preparation.writing_workspace():
                    (self.workspace.path / folder).mkdir(parents=True, exist_ok=True)
        secrets = secrets_for(step.needs for step in steps)
        return self.controller.submit_all(list(map(self._left.ask_for, steps, specs)), environment=secrets)

    def _own_files(self) -> Iterator[str]:
        """Copies of inputs, and results, also those that a resume has put back or a step wrote in place."""
        if self.workspace.path != self.analysis.path.parent:
            yield from self.analysis.inputs.contents
        if not isinstance(self.analysis.workflow, SelfResumingWorkflow):
            for effect in self._state.history.in_place():
                yield from set(effect.files).difference(effect.replaced, effect.unproven or ())
