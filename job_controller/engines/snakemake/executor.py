"""The executor that Snakemake calls. A subclass says where its steps go."""

import os
import secrets
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from snakemake.exceptions import InputFunctionException, RuleException
from snakemake.io import is_flagged
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode

from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.engines.snakemake import internals
from job_controller.engines.snakemake.benchmarks import rewrite_benchmark
from job_controller.engines.snakemake.data import StepData
from job_controller.engines.snakemake.earlier_jobs import TRY_VARIABLE, EarlierJob, EarlierJobs, TryId
from job_controller.engines.snakemake.internals import label_of
from job_controller.engines.snakemake.remote_files import as_workflow_errors
from job_controller.engines.snakemake.software import software_of
from job_controller.engines.snakemake.steps import JobSet, StepMaker
from job_controller.errors import ControllerError


@dataclass(eq=False)
class _UnderWay:
    """One of Snakemake's jobs. It has several steps if it is a group that runs in several places."""

    job: Any
    rounds: list[list[JobSet]]
    running: dict[str, JobSet] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)
    only_clashed: bool = True


class StepExecutor(RealExecutor):
    workflow: Any
    dag: Any

    @abstractmethod
    def submit(self, steps: list[WorkflowStep]) -> None:
        """For each, `step_ended` must be called later, from another thread."""

    @abstractmethod
    def stop_earlier(self, job_ids: Sequence[str]) -> None:
        """Returns once they have ended, and what they wrote is in the workspace."""

    def report_failure(self, job: Any, text: str) -> None:
        self.logger.error(text)
        self.report_job_error(SubmittedJobInfo(job))

    def begin(self, earlier: Sequence[EarlierJob], shared: Mapping[str, Any], held: ExitStack) -> None:
        """A subclass calls this from `__post_init__`. `shared` holds the step options for all rules."""
        if self.workflow.remote_execution_settings.immediate_submit:
            raise WorkflowError(
                "--immediate-submit is not supported, since Snakemake must stay to fetch the results. "
                "Leave it out."
            )
        if self.workflow.deployment_settings.apptainer_args:
            self.logger.warning("--apptainer-args does not reach the jobs. Use the backend's `binds`.")
        if self.workflow.remote_execution_settings.precommand:
            self.logger.warning("--precommand does not reach the jobs. Use the backend's `setup`.")
        if self.workflow.workflow_settings.cache is not None:
            self.logger.warning("--cache has no effect on jobs that job-controller runs. They all run.")
        internals.hold_locks(self.workflow.persistence, held)
        internals.adapt_to_staging(self.workflow)
        self.maker = StepMaker(self.workflow, shared)
        self._data = StepData(self.maker.workspace, self.workflow.dag)
        self._earlier = EarlierJobs(earlier)
        self._under_way: dict[str, _UnderWay] = {}
        self._lock = threading.RLock()

    def check_ahead(self) -> list[Needs]:
        """Refuses what cannot run before any job starts, unless the rest is to go on. Gives their needs."""
        seen, needs, refusals = set(), [], []
        for job in self.dag.needrun_jobs():
            # Its functions may read files that earlier jobs have yet to write.
            with suppress(InputFunctionException, RuleException, WorkflowError):
                try:
                    if (
                        job.is_local
                        or (kind := (job.rule, software_of(job), internals.script_path(job))) in seen
                    ):
                        continue
                    seen.add(kind)
                    self.maker.rounds(self.dag.get_job_group(job) or job)
                    self.check(found := self.maker.needs(JobSet(job, [[job]])))
                    self._data.outside_inputs(found, [job])
                    needs.append(found)
                except ControllerError as error:
                    refusals.append(str(error))
        if refusals and not self.workflow.execution_settings.keep_going:
            raise WorkflowError("\n".join(sorted(set(refusals))))
        return needs

    def check(self, needs: Needs) -> None:
        """May raise ControllerError, which fails only the job that asks for this."""

    def run_jobs(self, jobs: list[Any]) -> None:
        startable, refusals = [], set()
        for job in sorted(jobs, key=lambda job: min(map(label_of, job if job.is_group() else [job]))):
            self.run_job_pre(job)
            try:
                rounds = self.maker.rounds(job)
                for job_set in chain(*rounds):
                    self.check(needs := self.maker.needs(job_set))
                    self._data.outside_inputs(needs, job_set.members)
                for member in chain(*(job_set.members for job_set in rounds[0])):
                    self.maker.rule(member).check_decided()
                startable.append(_UnderWay(job, rounds))
            except ControllerError as error:
                refusals.add(str(error))
                internals.leave_unfinished(job)  # its old outputs stay
                self.workflow.scheduler.error_callback(job)
        for refusal in sorted(refusals):
            self.logger.error(refusal)
        with as_workflow_errors():
            self._start(startable)

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def step_ended(self, key: str, failure: str, only_clashed: bool = False) -> None:
        """`failure` is empty if it has finished."""
        try:
            with self._lock:
                each = self._under_way.pop(key)
                job_set = each.running.pop(key)
                if failure := failure or self._take_benchmarks(job_set):
                    each.failures.append(failure)
                    each.only_clashed &= only_clashed
                if advice := self.maker.advice_on_outside_files(job_set):
                    self.logger.warning(advice)
                if each.running:
                    return
                if each.rounds and not each.failures:
                    for member in chain(*(waiting.members for waiting in each.rounds[0])):
                        internals.forget_params_and_resources(member)  # their inputs are there now
                    self._start([each])
                    return
            if each.failures:
                if each.only_clashed:
                    internals.leave_unfinished(each.job)
                self.report_failure(each.job, "\n".join(each.failures))
            else:
                self.report_job_success(SubmittedJobInfo(each.job))
        except Exception as error:
            self.workflow.scheduler.executor_error_callback(error)

    def keys_under_way(self) -> list[str]:
        with self._lock:
            return list(self._under_way)

    def clear_up(self, finished: set[str]) -> None:
        """Removes half-written outputs after a cancel. The next call takes up the steps with these keys."""
        for each in set(self._under_way.values()):
            if each.rounds or each.failures or each.running.keys() - finished:
                self.workflow.async_run(each.job.postprocess(error=True))

    def _start(self, jobs: Sequence[_UnderWay]) -> None:
        with self._lock:
            job_sets = [(each, job_set) for each in jobs for job_set in each.rounds.pop(0)]
            steps, doomed = [], []
            for _, job_set in job_sets:
                step, live = self._step(job_set)
                steps.append(self._data.adapted(step, job_set.members))
                doomed += [job_id for job_id in live if job_id != step.earlier_job]
            if doomed:
                self.stop_earlier(doomed)
            for (each, job_set), step in zip(job_sets, steps, strict=True):
                if not step.earlier_job:
                    self.workflow.async_run(self._prepare(job_set, step.needs.env[TRY_VARIABLE]))
                each.running[job_set.key] = job_set
                self._under_way[job_set.key] = each
            self.submit(steps)

    def _step(self, job_set: JobSet) -> tuple[WorkflowStep, list[str]]:
        """Also gives the earlier jobs that still write its outputs."""
        marks = set(chain(*map(self.workflow.persistence.external_jobids, job_set.members)))
        earlier, live = self._earlier.claim(job_set.key, marks)
        if earlier and (try_id := TryId.read(earlier.try_id)):
            attempt, job_set.job.attempt = job_set.job.attempt, try_id.attempt
            if try_id.fingerprint == self.maker.fingerprint(job_set):
                step = self.maker.step(job_set, {TRY_VARIABLE: str(try_id)})
                return replace(step, earlier_job=earlier.id), live
            job_set.job.attempt = attempt
        try_id = TryId(job_set.job.attempt, self.maker.fingerprint(job_set), secrets.token_hex(6))
        return self.maker.step(job_set, {TRY_VARIABLE: str(try_id)}), live

    async def _prepare(self, job_set: JobSet, try_id: str) -> None:
        """Snakemake's own `prepare` would also make the node's temporary folder and pipes here."""
        for job in job_set.members:
            await job.check_protected_output()
            job.register(external_jobid=try_id)
            if job.is_norun:
                continue
            await job.remove_existing_output()
            for path in job.products():
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                if is_flagged(path, "update") and await path.exists():
                    self.workflow.persistence.cleanup_backup(Path(path))
                    self.workflow.persistence.backup_output(Path(path))

    def _take_benchmarks(self, job_set: JobSet) -> str:
        """Returns what went wrong."""
        for job in job_set.members:
            try:
                if job.benchmark:
                    rewrite_benchmark(job, extended=self.workflow.output_settings.benchmark_extended)
            except (OSError, ValueError) as error:
                return f"Cannot read the benchmark {job.benchmark}: {error}. Keep the rule from changing it."
        return ""

    @property
    def cores(self) -> str:
        return "all"

    def get_exec_mode(self) -> ExecMode:
        return ExecMode.REMOTE

    def get_python_executable(self) -> str:
        return "python3"
