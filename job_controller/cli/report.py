"""`job-controller report`"""

import os
import sys
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option, file_option
from job_controller.core.lookup import jobs_in, matching_jobs
from job_controller.errors import ControllerError
from job_controller.report.page import write_report
from job_controller.report.rows import Column
from job_controller.runs.progress import write_line
from job_controller.watching.wording import counted


@click.command("report")
@_jobs.optional_job
@file_option("-o", "--output", default="report.html", show_default=True, help="Where to write the page.")
@_jobs.workspace_option
@config_option
def command(name: str | None, output: Path, workspace: Path | None, config_path: Path | None) -> None:
    """Write an HTML page on a run's times, resources and failures.

    It is about the newest run, or with JOB the newest that has such a job.

    \b
    Examples:
      job-controller report
      job-controller report --workspace fit-run -o fit.html
    """
    state_dir = _jobs.config_at(config_path).state_dir
    everything = jobs_in(state_dir, workspace)
    candidates = everything if name is None else matching_jobs(state_dir, name, workspace)
    if not candidates:
        raise ControllerError(
            f"There are no jobs in {workspace or state_dir}. Run a workflow, or use the run's own config."
        )
    newest = candidates[-1]
    jobs = [found.job for found in everything if found.run == newest.run]
    write_report(output, os.path.basename(newest.job.spec.workspace), [Column("", newest.home, jobs)])
    write_line(sys.stdout, f"Wrote {output}: {counted(len(jobs), 'job')} in {newest.job.spec.workspace}")
