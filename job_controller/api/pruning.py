"""Keeps the journal and the logs of a long-lived `serve` from growing without end."""

import logging
import os
import time

from job_controller.core.controller import Controller
from job_controller.core.jobs import Job
from job_controller.core.repeats import RepeatLog, keep_doing
from job_controller.workspace.paths import kept_folder

INTERVAL = 3600.0
_DAY = 86400

logger = logging.getLogger(__name__)


def keep_pruning(controller: Controller) -> None:
    """Now and then each hour, in the background, until the controller closes."""
    problems = RepeatLog(logger, "pruning")
    keep_doing(lambda: prune(controller, time.time()), problems, INTERVAL, controller.closing)


def prune(controller: Controller, now: float) -> None:
    days = controller.config.keep_jobs_days
    if days is None:
        return
    old = [job for job in controller.jobs() if job.is_settled and job.times[job.state] < now - days * _DAY]
    if count := controller.forget([job for job in old if not _may_have_kept_files(job)]):
        logger.info("Jobs that ended over %g days ago were removed with their logs: %d", days, count)


def _may_have_kept_files(job: Job) -> bool:
    """`job-controller conflicts` finds them through the job."""
    try:
        os.lstat(os.path.join(os.fsencode(job.spec.workspace), kept_folder(job.id)))
    except (FileNotFoundError, NotADirectoryError):
        return False
    except OSError:
        pass
    return True
