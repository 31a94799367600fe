"""The process in which a run's Snakemake works. Its arguments are the descriptors of two connections."""

import json
import logging
import os
import signal
import sys
import threading
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

from snakemake import cli
from snakemake.logging import LoggerManager
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry
from snakemake_interface_executor_plugins.settings import CommonSettings

from job_controller.engines.snakemake import EXECUTOR_TRAITS, OWN_FOLDER
from job_controller.engines.snakemake.executor import StepExecutor
from job_controller.engines.snakemake.messages import Ended, Order, Remark, Stop, Submit, Task, WindUp
from job_controller.engines.snakemake.planning import is_chosen, plan_of
from job_controller.engines.snakemake.restarting import prepare_for_restarts

_EXECUTOR = "job-controller-run"
_PARAMETERS = Path(OWN_FOLDER, "job-controller-parameters.json")
_SAYS_NOTHING_NEW = ("Exiting because a job execution failed", "At least one job did not complete")
_WORTH_SAYING = ("Nothing to be done", "Report created")


class Run:
    """The run that started this process."""

    def __init__(self, requests: int, news: int) -> None:
        for descriptor in (requests, news):
            os.set_inheritable(descriptor, False)
        self._requests, self._news = Connection(requests), Connection(news, writable=False)
        self._sending = threading.Lock()
        self.task: Task = self._news.recv()
        self.news: SimpleQueue[Ended | WindUp] = SimpleQueue()
        threading.Thread(target=self._receive, daemon=True).start()

    def tell(self, message: object) -> None:
        with self._sending:
            self._requests.send(message)

    def ask(self, message: object) -> None:
        with self._sending:
            self._requests.send(message)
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
        task = self.run.task
        if task.only_plans:
            self.run.tell(plan_of(self.workflow, task))
            sys.exit()
        self._held = ExitStack()
        self._is_winding_up = False
        self.begin(task.earlier, task.shared, self._held)
        threading.Thread(target=self._listen, daemon=True).start()

    def submit(self, orders: Sequence[Order]) -> None:
        self.run.tell(Submit(orders))
        if self._is_winding_up:
            self.run.news.put(WindUp())

    def stop_earlier(self, job_ids: Sequence[str]) -> None:
        self.run.ask(Stop(job_ids))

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


def _arguments(task: Task) -> list[str]:
    arguments = [f"--snakefile={task.snakefile}", f"--executor={_EXECUTOR}", "--jobs=unlimited", "--nocolor"]
    # With no limit on jobs there is nothing for a solver to choose.
    arguments += ["--scheduler=greedy"]
    config_files = [os.path.abspath(path) for path in task.config_files]
    if task.config:
        _PARAMETERS.parent.mkdir(exist_ok=True)
        _PARAMETERS.write_text(json.dumps(task.config))
        config_files.append(os.path.abspath(_PARAMETERS))
    if config_files:
        arguments += ["--configfiles", *config_files]
    if task.typed:
        arguments += ["--config", *task.typed]
    if task.keep_going:
        arguments += ["--keep-going"]
    if task.report:
        arguments += [f"--report={task.report}", "--report-after-run"]
    return [*arguments, "--", *task.targets] if task.targets else arguments


def main() -> None:
    run = RunExecutor.run = Run(*map(int, sys.argv[1:]))
    LoggerManager._default_streamhandler = lambda manager: Remarks(run, manager._default_formatter())
    plugin = SimpleNamespace(Executor=RunExecutor, common_settings=CommonSettings(**EXECUTOR_TRAITS))
    ExecutorPluginRegistry().register_plugin(_EXECUTOR, plugin)
    prepare_for_restarts(lambda job: is_chosen(job, run.task.rerun))
    sys.argv[:] = ["snakemake", *_arguments(run.task)]
    cli.main()


if __name__ == "__main__":
    main()
