"""One run of an analysis in one workspace: the checks, the preparation, and then the driver."""

import logging
import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path

from job_controller.config.file import Config
from job_controller.core import journal
from job_controller.core.controller import Controller
from job_controller.core.homes import Home, HomeInUse
from job_controller.core.jobs import Job
from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.errors import ControllerError
from job_controller.runs.backends import backend_for, check_needs
from job_controller.runs.driver import Driver, Outcome
from job_controller.runs.interrupts import Interrupts
from job_controller.runs.progress import Progress
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts, workflow_digest
from job_controller.runs.workspaces import Mark, Workspace, is_workspace
from job_controller.workspace.paths import show_some
from job_controller.workspace.removal import remove_tree

CONTROLLER_LOG = "controller.log"


@contextmanager
def checked_run(
    analysis: Analysis, config: Config, path: Path, backend: str, progress: Progress, *, resume: bool = False
) -> Iterator["Run"]:
    """A run that is ready to start. Until it does, nothing is written in the workspace."""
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
        held.enter_context(_logging_to(home.folder / CONTROLLER_LOG))
        held.callback(controller.close)
        record = held.enter_context(closing(Record(home)))
        try:
            yield Run(analysis, controller, record, workspace, backend, progress, resume)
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
        resume: bool,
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
        self._check_backends()

    def execute(
        self, interrupts: Interrupts, on_finished: Callable[[WorkflowStep], None] = lambda step: None
    ) -> Outcome:
        self.workspace.claim()
        if not self._resume:
            self._cancel_abandoned_jobs()
            self._record.begin(self.facts)
        if not self._record.is_prepared(self.facts.id):
            with _writing_workspace():
                self._prepare()
            self._record.set_prepared(self.facts.id)
        published = self._record.published(self.facts.id)
        saved = len(published)

        def submit(steps: Sequence[WorkflowStep]) -> Sequence[Job]:
            # What the steps were made from is on disk before they are, so a resumed run makes the same ones.
            nonlocal saved
            self._record.add_published(self.facts.id, islice(published.items(), saved, None))
            saved = len(published)
            return self._submit(steps)

        earlier = {
            job.spec.key: job for job in self.controller.jobs() if job.spec.workflow_uuid == self.facts.id
        }
        engine = self.analysis.workflow.start(self.analysis.parameters, self.workspace.path, published)
        self.controller.start()
        outcome = Driver(
            controller=self.controller,
            engine=engine,
            earlier=earlier,
            submit=submit,
            on_finished=on_finished,
            progress=self._progress,
            interrupts=interrupts,
        ).run()
        for warning in engine.skipped() if outcome.succeeded else ():
            self._progress.warn(warning)
        return outcome

    def _new(self, backend: str) -> RunFacts:
        live = self.controller.live_jobs()
        if live and (runs := self._record.runs()) and not self._obstacle(runs[-1]):
            raise ControllerError(
                f"An earlier run in {self.workspace.path} was cut off, and {len(live)} of its jobs "
                "may still be running. Continue it with --resume (Ctrl-C then cancels them), "
                "or choose another --workspace."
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
        )

    def _resumed(self, backend: str) -> RunFacts:
        runs = self._record.runs()
        if not runs:
            raise ControllerError(
                f"{self.controller.config.state_dir} knows no run in {self.workspace.path}, "
                "so there is nothing to resume. "
                "Use the workspace and config that the run had, or start it without --resume."
            )
        if obstacle := self._obstacle(runs[-1]):
            raise ControllerError(
                f"The run in {self.workspace.path} cannot be resumed: {obstacle}. "
                "Put that back as it was, or start afresh without --resume."
            )
        return replace(runs[-1], backend=backend or runs[-1].backend)

    def _obstacle(self, run: RunFacts) -> str:
        """Why the run cannot be resumed."""
        if self._record.is_prepared(run.id) and (self._mark is None or self._mark.run_id != run.id):
            return "the workspace has been removed, or used by another run"
        return "; ".join(run.changes(self.analysis))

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

    def _cancel_abandoned_jobs(self) -> None:
        """Their results would land among the new run's."""
        if ids := [job.id for job in self.controller.live_jobs()]:
            self._progress.warn(
                "An earlier run in this workspace was cut off, and cannot be resumed as things stand. "
                f"Cancelling its jobs ({len(ids)}) and waiting for them."
            )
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
        with _writing_workspace():
            for step in steps:
                if step.workdir:
                    (self.workspace.path / step.workdir).mkdir(parents=True, exist_ok=True)
        specs = [
            step.spec(self.workspace.path, self._backend_for(step.needs), self.facts.id) for step in steps
        ]
        return self.controller.submit_all(specs)


@contextmanager
def _writing_workspace() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ControllerError(
            f"Cannot prepare the workspace: {error}. Check that its disk has room and nothing is in the way."
        ) from error


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    """Users get what matters as jobs' reasons. The rest, with any traceback, goes to a file."""
    handler = logging.FileHandler(path, delay=True, errors="backslashreplace")
    handler.setFormatter(logging.Formatter("%(asctime)s %(name)s: %(message)s"))
    logging.getLogger().addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.close()
