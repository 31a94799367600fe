"""Holds a controller inside Snakemake's process, so that no server is needed."""

import os
import shlex
import sys
import threading
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, TextIO

from snakemake.logging import logger
from snakemake.settings.enums import RerunTrigger

from job_controller.backend import Backend
from job_controller.config.file import Config, find_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.lookup import jobs_of
from job_controller.core.states import State
from job_controller.engines.interface import Needs, WorkflowStep, secrets_for
from job_controller.engines.snakemake.earlier_jobs import EarlierJob, comparable
from job_controller.engines.snakemake.executor import StepExecutor
from job_controller.engines.snakemake.internals import image_of, label_of, prepare_for_restarts
from job_controller.engines.snakemake.remote_files import RemoteFiles, as_workflow_errors
from job_controller.engines.snakemake.steps import workspace_of
from job_controller.runs.backends import (
    backend_for,
    build_environments,
    check_backend,
    check_needs,
    with_local_backend,
)
from job_controller.runs.checkpoints import set_aside_outdated
from job_controller.runs.endings import describe_failed_step
from job_controller.runs.left_results import LeftResults
from job_controller.runs.progress import Progress, UploadNotice, harmless
from job_controller.runs.reuse.jobs import Surroundings
from job_controller.runs.run_monitor import logging_to
from job_controller.runs.workspaces import Workspace
from job_controller.watching.conflicts import describe_side_files


def adapt_snakemake(settings: Any) -> None:
    """Shows it the clusters' files, and forces the jobs whose outputs were made in other surroundings."""
    path = settings.config or os.environ.get("JOB_CONTROLLER_CONFIG")
    # Absolute, since `--directory` or `workdir:` may lead elsewhere.
    settings.config = Path(path).expanduser().absolute() if path else None

    @as_workflow_errors()
    def backends() -> tuple[Config, str]:
        return with_local_backend(find_config(settings.config)), settings.backend or ""

    @cache
    def changes(workspace: Path) -> dict[str, tuple[str, bool]]:
        """By output: what has changed, and whether its job had an image."""
        config, forced = backends()
        surroundings, found = Surroundings(config, lambda name: None), dict[str, tuple[str, bool]]()
        for job in jobs_of(Home.of_run(config.state_dir, workspace)):
            backend = forced or (job.spec.backend if job.spec.backend in config.backends else "")
            outputs = (str(workspace / path) for path in job.spec.outputs)
            found |= dict.fromkeys(outputs, (surroundings.change(job, backend), bool(job.spec.image)))
        return found

    def is_forced(job: Any) -> bool:
        workflow = job.dag.workflow
        if job.is_local or RerunTrigger.SOFTWARE_ENV not in workflow.dag_settings.rerun_triggers:
            return False
        with as_workflow_errors():
            known = changes(workspace_of(workflow))
        paths = (os.path.abspath(path) for path in job.output if os.path.lexists(path))
        reasons = (
            change or ("its container has come or gone" if had_image != bool(image_of(job)) else "")
            for change, had_image in filter(None, map(known.get, paths))
        )
        if reason := next(filter(None, reasons), ""):
            logger.info(f"{label_of(job)} is not up to date: {reason}")
        return bool(reason)

    prepare_for_restarts(is_forced)
    RemoteFiles(backends, {}).install()


class _LoggedProgress(Progress):
    """The lines of `job-controller run`, which say why a job waits, in Snakemake's log."""

    def __init__(self, logger: Any) -> None:
        super().__init__(sys.stderr, plain=True)
        self._logger = logger

    def _write(self, stream: TextIO, text: str, style: str) -> None:
        self._logger.info(harmless(text))


class ControllerExecutor(StepExecutor):
    def __post_init__(self) -> None:
        self._held = ExitStack()
        self._ended: list[Job] = []
        if not len(self.dag):
            return  # Snakemake says that nothing is to be done, and calls nothing more
        with as_workflow_errors(), ExitStack() as on_failure:
            on_failure.push(self._held)
            self._open()
            on_failure.pop_all()

    def check(self, needs: Needs) -> None:
        check_needs(needs, self._backend_for(needs), self.maker.workspace, self._run_id)

    def submit(self, steps: list[WorkflowStep]) -> None:
        new = [step for step in steps if not step.earlier_job]
        secrets = secrets_for(step.needs for step in new)
        specs = [self._spec(step) for step in new]
        for spec in specs:
            set_aside_outdated(self._controller, spec, self._progress.say, comparable)
        jobs = self._controller.submit_all(specs, environment=secrets)
        watched = {job.id: step for job, step in zip(jobs, new, strict=True)}
        for step, job_id in ((step, step.earlier_job) for step in steps if step.earlier_job):
            self.logger.info(f"Taking up {step.label}, which an earlier Snakemake submitted.")
            if (job := self._controller.job(job_id)).state is State.FAILED and job.progress.unfetched:
                self._controller.fetch(job_id)
            watched[job_id] = step
        self._watched.update(watched)
        self._news.put([self._controller.job(job_id) for job_id in watched])

    def stop_earlier(self, job_ids: Sequence[str]) -> None:
        names = ", ".join(self._controller.job(job_id).spec.name for job_id in job_ids)
        self.logger.info(f"Cancelling what an earlier Snakemake submitted, since it is out of date: {names}")
        self._controller.cancel(job_ids)
        self._controller.wait(job_ids)

    def shutdown(self) -> None:
        if side_files := describe_side_files(self._ended):
            self.logger.info(side_files)
        with self._held:
            if self._ended and not self._controller.closing.is_set():
                self._left_results.remove_deleted()
                self._left_results.announce()

    def cancel(self) -> None:
        with self._held:
            self._stop_listening()
            doomed = list(self._watched)
            if isinstance(sys.exception(), KeyboardInterrupt):
                doomed = [job.id for job in self._controller.live_jobs()]  # with those not yet taken up
            if doomed:
                self.logger.info("Cancelling the jobs. Press Ctrl-C again to leave without waiting.")
            self._controller.cancel(doomed)
            try:
                self._controller.wait(doomed)
            except KeyboardInterrupt:
                self.logger.warning(
                    "The jobs may still be running. To stop them, once the cluster can be reached: "
                    f"job-controller cancel --run --workspace {shlex.quote(str(self.maker.workspace))}"
                )
                return
            jobs = map(self._controller.job, self._watched)
            self.clear_up({job.spec.key for job in jobs if job.state is State.FINISHED})

    def _open(self) -> None:
        found = find_config(self.workflow.executor_settings.config)
        if found is None or not found.backends:
            self.logger.info("No config lists a backend, so all rules run on this machine.")
        config = with_local_backend(found)
        self._backend = self.workflow.executor_settings.backend or ""
        config.backend_name(self._backend)
        workspace = Workspace(workspace_of(self.workflow))
        self._held.callback(workspace.release)
        workspace.claim()
        home = Home.of_run(config.state_dir, workspace.path)
        self._controller = self._held.enter_context(closing(Controller(config, home)))
        self._held.enter_context(logging_to(home))
        self.logger.propagate = False  # Snakemake has a log of its own
        # `status` and `report` show one run, and the jobs that are taken up belong to it.
        live = self._controller.live_jobs()
        self._run_id = live[-1].spec.workflow_uuid if live else str(uuid.uuid4())
        self._check_once = cache(lambda name: check_backend(self._controller.backend(name)))
        self._watched: dict[str, WorkflowStep] = {}
        self._progress = _LoggedProgress(self.logger)
        self._left_results = LeftResults(self._controller, workspace.path, self._progress)
        self._news: SimpleQueue[Sequence[Job] | None] = SimpleQueue()
        self.begin([EarlierJob.of(job) for job in self._controller.jobs()], {}, self._held)
        needs = self.check_ahead()
        # With --keep-going, each job waits for its own environment, and fails alone.
        if not self.workflow.execution_settings.keep_going:
            for each in needs:
                self._check_once(self._backend_for(each).context.name)
            build_environments(needs, self._backend_for, self._progress.say)
        self._controller.subscribe(self._news.put)
        self._controller.workspaces.on_upload = UploadNotice(self._progress.say)
        self._controller.start()
        self._listener = threading.Thread(target=self._listen, name="job-controller", daemon=True)
        self._listener.start()
        self._held.callback(self._stop_listening)

    def _backend_for(self, needs: Needs) -> Backend:
        return self._controller.backend(backend_for(needs, self._controller.config, self._backend))

    def _spec(self, step: WorkflowStep) -> JobSpec:
        self._check_once(name := self._backend_for(step.needs).context.name)
        return self._left_results.ask_for(step, step.spec(self.maker.workspace, name, self._run_id))

    def _listen(self) -> None:
        try:
            while (changed := self._news.get()) is not None:
                for job in (self._controller.job(each.id) for each in changed if each.id in self._watched):
                    self._take_in(self._watched[job.id], job)
        except Exception as error:
            self.workflow.scheduler.executor_error_callback(error)

    def _take_in(self, step: WorkflowStep, job: Job) -> None:
        self._progress.show(step, job)
        if job.state.is_final:
            del self._watched[job.id]
            self._ended.append(job)
            is_whole = job.state is State.FINISHED
            failure = "" if is_whole else describe_failed_step(self._controller.home, step, job)
            self.step_ended(step.key, harmless(failure), job.progress.only_clashed)

    def _stop_listening(self) -> None:
        self._news.put(None)
        self._listener.join()
