"""The process in which a run's Snakemake works or plans. Its arguments are two connections' descriptors."""

import json
import logging
import os
import signal
import sys
import textwrap
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from fnmatch import fnmatchcase
from itertools import chain
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

from snakemake import cli
from snakemake.exceptions import RuleException, WorkflowError
from snakemake.io import is_flagged
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_executor_plugins.settings import CommonSettings

from job_controller.config.yaml_reader import suggestion
from job_controller.engines.interface import WorkflowStep
from job_controller.engines.snakemake import EXECUTOR_TRAITS, OWN_FOLDER, internals
from job_controller.engines.snakemake.engine import Ended, PlannedSteps, Remark, SnakemakeCall, Stop, WindUp
from job_controller.engines.snakemake.executor import StepExecutor
from job_controller.engines.snakemake.internals import label_of
from job_controller.engines.snakemake.remote_files import RemoteFiles, as_workflow_errors
from job_controller.engines.snakemake.steps import StepMaker, printable_name
from job_controller.errors import ControllerError

_REASON_LENGTH = 300
_EXECUTOR = "job-controller-run"
_PARAMETERS = Path(OWN_FOLDER, "job-controller-parameters.json")
_SAYS_NOTHING_NEW = ("Exiting because a job execution failed", "At least one job did not complete")
_WORTH_SAYING = ("Nothing to be done", "Report created")


def is_chosen(job: Any, patterns: Sequence[str]) -> bool:
    # The DAG has no groups yet. Their steps are called `GROUP (LAST JOB)`, or `RULE+RULE (LAST JOB)`.
    stages = [pattern.partition(" (")[0] for pattern in patterns]
    if any(stage == job.group or ("+" in stage and job.rule.name in stage.split("+")) for stage in stages):
        return True
    names = (label_of(job), printable_name(label_of(job)), job.rule.name)
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns for name in names)


def _check_patterns(workflow: Any, patterns: Sequence[str]) -> None:
    rules = [rule.name for rule in workflow.rules]
    for pattern in patterns:
        names_rule = any(fnmatchcase(rule, pattern) for rule in rules)
        if not names_rule and not any(is_chosen(job, [pattern]) for job in workflow.dag.jobs):
            raise ControllerError(f"--rerun: No step is named {pattern!r}. {suggestion(pattern, rules)}")


def plan_of(workflow: Any, call: SnakemakeCall) -> PlannedSteps:
    """What Snakemake would run, from its graph of jobs before any has started."""
    _check_patterns(workflow, call.rerun)
    maker = StepMaker(workflow, call.shared)
    dag, plan, seen = workflow.dag, PlannedSteps(), set()
    needed = set(dag.needrun_jobs())
    in_order = (job for level in dag.toposorted(needed) for job in sorted(level, key=label_of))
    jobs = [job for job in in_order if not job.is_norun]
    later: dict[str, None] = {}
    for job in jobs:
        forced = "--rerun names it" if is_chosen(job, call.rerun) else internals.reason_to_force(job)
        plan.reasons[label_of(job)] = forced or textwrap.shorten(str(dag.reason(job)), _REASON_LENGTH)
        scheduled = dag.get_job_group(job) or job
        if job.is_local or scheduled in seen:
            continue
        seen.add(scheduled)
        if any(is_flagged(path, "checkpoint_target") for path in job.input):
            later[job.rule.name] = None
            continue
        try:
            plan.steps += map(maker.step, chain(*maker.rounds(scheduled)))
        except (RuleException, WorkflowError):
            # Its functions may read files that earlier jobs have yet to write.
            if needed.isdisjoint(dag.dependencies[job]):
                raise
            later[job.rule.name] = None
    unfolded = {job.rule for job in dag.jobs}
    if any(job.is_checkpoint for job in jobs):
        plan.later = [rule.name for rule in workflow.rules if rule not in unfolded and rule.has_wildcards()]
    plan.later += later
    return plan


class Run:
    """The run that started this process."""

    def __init__(self, requests: int, news: int) -> None:
        for descriptor in (requests, news):
            os.set_inheritable(descriptor, False)
        self._requests, self._news = Connection(requests), Connection(news, writable=False)
        self._sending = threading.Lock()
        self.call: SnakemakeCall = self._news.recv()
        self.news: SimpleQueue[Ended | WindUp] = SimpleQueue()
        threading.Thread(target=self._receive, daemon=True).start()

    def tell(self, message: object, *, awaits_answer: bool = False) -> None:
        with self._sending:
            self._requests.send(message)
            if awaits_answer:
                self._requests.recv()

    def _receive(self) -> None:
        """Never waits for Snakemake, so that the run is not held up, and its end is noticed."""
        with suppress(EOFError, OSError):
            while True:
                self.news.put(self._news.recv())
        os.killpg(0, signal.SIGKILL)


class Remarks(logging.Handler):
    """Takes the place of Snakemake's console. The run shows the jobs, and the log file still has all."""

    def __init__(self, run: Run, formatter: logging.Formatter) -> None:
        super().__init__()
        self._run = run
        self.setFormatter(formatter)

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno < logging.WARNING and not str(record.msg).startswith(_WORTH_SAYING):
            return
        text = self.format(record).strip().removesuffix(":\nNone")
        if not any(words in text for words in _SAYS_NOTHING_NEW):
            self._run.tell(Remark(text, record.levelno >= logging.ERROR))


class RunExecutor(StepExecutor):
    run: Run

    def __post_init__(self) -> None:
        call = self.run.call
        if call.only_plans:
            with as_workflow_errors():
                self.run.tell(plan_of(self.workflow, call))
            sys.exit()
        self._held = ExitStack()
        self._is_winding_up = False
        self.begin(call.earlier, call.shared, self._held)
        self.check_ahead()
        threading.Thread(target=self._listen, daemon=True).start()

    def submit(self, steps: list[WorkflowStep]) -> None:
        self.run.tell(steps)
        if self._is_winding_up:
            self.run.news.put(WindUp())

    def stop_earlier(self, job_ids: Sequence[str]) -> None:
        self.run.tell(Stop(job_ids), awaits_answer=True)

    def report_failure(self, job: Any, text: str) -> None:
        """Not as an error, since the run describes it."""
        self.logger.info(text)
        self.workflow.scheduler.error_callback(job)

    def shutdown(self) -> None:
        self._held.close()

    def cancel(self) -> None:
        """Snakemake has met an error. The run waits for the jobs, and the next one takes them up."""
        self._held.close()

    def _listen(self) -> None:
        while True:
            if isinstance(message := self.run.news.get(), Ended):
                self.step_ended(*message)
                continue
            self._is_winding_up = True
            if self.workflow.scheduler is None:
                os.killpg(0, signal.SIGKILL)
            self.workflow.scheduler.exit_gracefully()
            for key in self.keys_under_way():
                self.step_ended(key, "The run has ended before this step could start.")


def _arguments(call: SnakemakeCall) -> list[str]:
    arguments = [f"--executor={_EXECUTOR}", "--jobs=unlimited", "--nocolor"]
    # With no limit on jobs there is nothing for a solver to choose.
    arguments += ["--scheduler=greedy", *call.options]
    config_files = [os.path.abspath(path) for path in call.config_files]
    if call.config:
        _PARAMETERS.parent.mkdir(exist_ok=True)
        _PARAMETERS.write_text(json.dumps(call.config))
        config_files.append(os.path.abspath(_PARAMETERS))
    if config_files:
        arguments += ["--configfiles", *config_files]
    return [*arguments, "--", *call.targets] if call.targets else arguments


def main() -> None:
    run = RunExecutor.run = Run(*map(int, sys.argv[1:]))
    internals.replace_console(lambda formatter: Remarks(run, formatter))
    plugin = SimpleNamespace(Executor=RunExecutor, common_settings=CommonSettings(**EXECUTOR_TRAITS))
    ExecutorPluginRegistry().register_plugin(_EXECUTOR, plugin)
    internals.prepare_for_restarts(lambda job: is_chosen(job, run.call.rerun), is_movable=True)
    if backends := run.call.backends:
        RemoteFiles(lambda: backends, run.call.shared).install()
    sys.argv[:] = ["snakemake", *_arguments(run.call)]
    cli.main()
