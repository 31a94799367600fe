"""Tells Snakemake that jobs share its files, through staging, but not its software."""

import logging
import os
import sys
import time
from functools import partial
from typing import Any

from snakemake.logging import logger
from snakemake_interface_executor_plugins.settings import DeploymentMethod, SharedFSUsage

from job_controller.engines.snakemake import TIMESTAMP

_STAGED = frozenset({SharedFSUsage.INPUT_OUTPUT, SharedFSUsage.SOURCES, SharedFSUsage.STORAGE_LOCAL_COPIES})
_DEFAULT_RATE = (100, 1)


def adapt(workflow: Any) -> None:
    dag = workflow.dag
    # So that Snakemake checks and protects the outputs here.
    workflow.storage_settings.shared_fs_usage = _STAGED
    dag.check_and_touch_output = partial(_check_output, dag.check_and_touch_output)
    dag.pull_container_imgs = dag.create_conda_envs = partial(_deploy_for_local_rules, workflow)
    _deploy_for_local_rules(workflow)
    rate = workflow.scheduling_settings.max_jobs_per_timespan
    if rate and (rate.max_jobs, rate.timespan) == _DEFAULT_RATE:
        rate.max_jobs = sys.maxsize  # it would cut a scatter into arrays of 100
    logger.addFilter(_is_true_here)


def _is_true_here(record: logging.LogRecord) -> bool:
    return record.msg != "Singularity containers: ignored"


async def _check_output(check: Any, job: Any, **settings: Any) -> None:
    """Snakemake would touch every output, and each would then have to be sent to the cluster again."""
    if not job.is_local:
        settings["no_touch"] = True
        newest = max(map(_last_change, filter(os.path.exists, job.input)), default=0)
        for path in filter(os.path.exists, job.products(include_logfiles=False)):
            is_plausible = newest <= os.lstat(path).st_mtime <= time.time() and not path.is_directory
            if not is_plausible and path.is_directory == os.path.isdir(path):
                path.touch()
    await check(job, **settings)


def _last_change(path: str) -> float:
    """The latest of the times that Snakemake may go by."""
    stamps = filter(os.path.exists, [os.path.join(path, TIMESTAMP)])
    return max(os.lstat(path).st_mtime, *(os.stat(each).st_mtime for each in (path, *stamps)))


def _deploy_for_local_rules(workflow: Any) -> None:
    """Takes the place of Snakemake's methods, which deploy for all rules after each checkpoint."""
    uses_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
    for job in (job for job in workflow.dag.needrun_jobs() if job.is_local and not job.is_norun):
        if job.container_img:
            job.container_img.pull()
        if uses_conda and job.conda_env and not job.conda_env.is_externally_managed:
            job.conda_env.create()
