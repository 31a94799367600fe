"""`job-controller report`"""

import os
from pathlib import Path

from job_controller.cli._shared import Call, file_option, optional_job, subcommand
from job_controller.report.page import Sheet, write_report
from job_controller.watching.wording import counted


@subcommand("report", workspace=True)
@optional_job
@file_option("-o", "--output", default="report.html", show_default=True, help="Where to write the page.")
def command(call: Call, name: str | None, output: Path) -> None:
    """Write an HTML page on a run's times, resources and failures.

    It is about the newest run, or with JOB the newest that has such a job.

    \b
    Examples:
      job-controller report
      job-controller report --workspace fit-run -o fit.html
    """
    everything = call.jobs(required=name is None)
    newest = (everything if name is None else call.jobs(name))[-1]
    jobs = [found.job for found in everything if found.run == newest.run]
    write_report(output, os.path.basename(newest.job.spec.workspace), [Sheet("", newest.home, jobs)])
    call.progress.say(f"Wrote {output}: {counted(len(jobs), 'job')} in {newest.job.spec.workspace}")
