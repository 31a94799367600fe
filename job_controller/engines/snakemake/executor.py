"""The executor that Snakemake calls. A subclass says where its steps go."""

import os
import secrets
import threading
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

from snakemake.io import is_flagged
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.real import RealExecutor
from snakemake_interface_executor_plugins.settings import ExecMode

from job_controller.engines.interface import Needs, WorkflowStep
from job_controller.engines.snakemake import staged_disk, tickets
from job_controller.engines.snakemake.benchmarks import rewrite_benchmark
from job_controller.engines.snakemake.messages import Order
from job_controller.engines.snakemake.restarting import hold_locks
from job_controller.engines.snakemake.steps import Bundle, StepMaker, label_of
from job_controller.engines.snakemake.tickets import EarlierJob, EarlierJobs, Ticket
from job_controller.errors import ControllerError


@dataclass(eq=False)
class _UnderWay:
    """One of Snakemake's jobs. It has several steps if it is a group that runs in several places."""

    job: Any
    rounds: list[list[Bundle]]
    running: dict[str, Bundle] = field(default_factory=dict)
    failures: list[str] = field(default_factory=list)


class StepExecutor(RealExecutor):
    workflow: Any
    dag: Any

    @abstractmethod
    def submit(self, orders: Sequence[Order]) -> None:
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
        hold_locks(self.workflow.persistence, held)
        staged_disk.adapt(self.workflow)
        self.maker = StepMaker(self.workflow, shared)
        self._earlier = EarlierJobs(earlier)
        self._under_way: dict[str, _UnderWay] = {}
        self._lock = threading.RLock()

    def check(self, needs: Needs) -> None:
        """May raise ControllerError, which fails only the job that asks for this."""

    def run_jobs(self, jobs: list[Any]) -> None:
        startable, refusals = [], set()
        for job in sorted(jobs, key=lambda job: min(map(label_of, job if job.is_group() else [job]))):
            self.run_job_pre(job)
            try:
                rounds = self.maker.rounds(job)
                for bundle in chain(*rounds):
                    self.check(self.maker.needs(bundle))
                startable.append(_UnderWay(job, rounds))
            except ControllerError as error:
                refusals.add(str(error))
                self.workflow.scheduler.error_callback(job)
        for refusal in sorted(refusals):
            self.logger.error(refusal)
        try:
            self._start(startable)
        except ControllerError as error:
            raise WorkflowError(str(error)) from None

    def run_job(self, job: Any) -> None:
        self.run_jobs([job])

    def step_ended(self, key: str, failure: str) -> None:
        """`failure` is empty if it has finished."""
        try:
            with self._lock:
                each = self._under_way.pop(key)
                bundle = each.running.pop(key)
                if failure := failure or self._take_benchmarks(bundle):
                    each.failures.append(failure)
                if advice := self.maker.advice_on_outside_files(bundle, has_failed=bool(failure)):
                    self.logger.warning(advice)
                if each.running:
                    return
                if each.rounds and not each.failures:
                    for member in chain(*(waiting.members for waiting in each.rounds[0])):
                        member._resources = member._params = None  # their inputs are there now
                    self._start([each])
                    return
            if each.failures:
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
            bundles = [(each, bundle) for each in jobs for bundle in each.rounds.pop(0)]
            orders, doomed = [], []
            for _, bundle in bundles:
                order, live = self._order(bundle)
                orders.append(order)
                doomed += [job_id for job_id in live if job_id != order.earlier_job]
            if doomed:
                self.stop_earlier(doomed)
            for (each, bundle), order in zip(bundles, orders, strict=True):
                if not order.earlier_job:
                    self.workflow.async_run(self._prepare(bundle, order.step.needs.env[tickets.VARIABLE]))
                each.running[bundle.key] = bundle
                self._under_way[bundle.key] = each
            self.submit(orders)

    def _order(self, bundle: Bundle) -> tuple[Order, list[str]]:
        """Also gives the earlier jobs that still write its outputs."""
        marks = set(chain(*map(self.workflow.persistence.external_jobids, bundle.members)))
        earlier, live = self._earlier.claim(bundle.key, marks)
        if earlier and (ticket := Ticket.read(earlier.ticket)):
            attempt, bundle.job.attempt = bundle.job.attempt, ticket.attempt
            if ticket.fingerprint == self.maker.fingerprint(bundle):
                return Order(self._step(bundle, ticket), earlier.id), live
            bundle.job.attempt = attempt
        ticket = Ticket(bundle.job.attempt, self.maker.fingerprint(bundle), secrets.token_hex(6))
        return Order(self._step(bundle, ticket)), live

    def _step(self, bundle: Bundle, ticket: Ticket) -> WorkflowStep:
        step = self.maker.step(bundle)
        return replace(step, needs=replace(step.needs, env={**step.needs.env, tickets.VARIABLE: str(ticket)}))

    async def _prepare(self, bundle: Bundle, ticket: str) -> None:
        """Snakemake's own `prepare` would also make the node's temporary folder and pipes here."""
        for job in bundle.members:
            await job.check_protected_output()
            job.register(external_jobid=ticket)
            if job.is_norun:
                continue
            await job.remove_existing_output()
            for path in job.products():
                os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
                if is_flagged(path, "update") and await path.exists():
                    self.workflow.persistence.cleanup_backup(Path(path))
                    self.workflow.persistence.backup_output(Path(path))

    def _take_benchmarks(self, bundle: Bundle) -> str:
        """Returns what went wrong."""
        for job in bundle.members:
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
