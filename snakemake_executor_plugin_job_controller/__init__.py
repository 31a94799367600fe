"""`snakemake --executor job-controller`.

Any Snakemake finds this package by its name, and imports it at every call. So this file needs nothing but
the interface for plugins, and the rest is loaded once the executor is chosen.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Optional

from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import AbstractExecutor
from snakemake_interface_executor_plugins.settings import CommonSettings, ExecutorSettingsBase

from job_controller.engines.snakemake import EXECUTOR_TRAITS, unfit_release

__all__ = ["Executor", "ExecutorSettings", "common_settings"]

common_settings = CommonSettings(**EXECUTOR_TRAITS)


@dataclass
class ExecutorSettings(ExecutorSettingsBase):
    # Snakemake's reader of settings knows no `X | None`.
    config: Optional[Path] = field(  # noqa: UP045
        default=None,
        metadata={"help": "The config file. Default: the one that the job-controller command finds."},
    )
    backend: Optional[str] = field(  # noqa: UP045
        default=None, metadata={"help": "Run every rule on this backend, whatever its compute_backend."}
    )

    def __post_init__(self) -> None:
        """The only call that an executor gets before Snakemake decides what to run."""
        if problem := unfit_release():
            raise WorkflowError(problem)
        from snakemake_executor_plugin_job_controller.executor import adapt_snakemake

        adapt_snakemake(self)


class Executor(AbstractExecutor):
    def __new__(cls, workflow: Any, logger: Any) -> Any:
        from snakemake_executor_plugin_job_controller.executor import ControllerExecutor

        return ControllerExecutor(workflow, logger)
