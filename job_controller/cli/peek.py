"""`job-controller peek`"""

import os
import sys
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option, folder_option
from job_controller.cli._workflows import interruptible
from job_controller.cli.logs import job_meant, print_pieces, with_headings
from job_controller.runs.progress import Progress
from job_controller.watching.output import Pieces, Watch
from job_controller.watching.peeking import Peek
from job_controller.watching.wording import size
from job_controller.workspace.paths import show


@click.command("peek")
@click.argument("name", metavar="JOB", shell_complete=_jobs.complete_job)
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@folder_option("--to", "folder", help="Copy the files to this folder, outside the workspace.")
@_jobs.workspace_option
@config_option
def command(
    name: str,
    paths: tuple[str, ...],
    follow: bool,
    folder: Path | None,
    workspace: Path | None,
    config_path: Path | None,
) -> None:
    """List, print or copy what a running job has written.

    A PATH starts at the workspace. A file is printed, and a folder is listed.

    \b
    Examples:
      job-controller peek train
      job-controller peek train metrics.csv -f
      job-controller peek train runs --to ../board -f
    """
    progress = Progress(sys.stdout)
    with interruptible():
        config = _jobs.config_at(config_path)
        with closing(Watch(config, job_meant(config, name, workspace), progress.warn)) as watch:
            peek = Peek(watch, paths)
            reader = partial(peek.copy_to, folder) if folder else peek.new_bytes
            pieces = _listing_the_rest(watch.read(reader, follow=follow), peek)
            print_pieces(with_headings(pieces) if paths[1:] else (data for _, data in pieces))
            peek.require_all()
            if not peek.listing.files:
                progress.complain(f"{watch.job.label} ({watch.job.state.status}) has written no file.")


def _listing_the_rest(pieces: Pieces, peek: Peek) -> Pieces:
    """A file that comes with no bytes gets a line."""
    listing, files = None, {}
    for path, data in pieces:
        if data:
            yield path, data
            continue
        if listing is not peek.listing:
            listing, files = peek.listing, {file.path: file for file in peek.listing.files}
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(files[path].mtime_ns // 10**9))
        yield b"", os.fsencode(f"{size(files[path].size):>10}  {moment}  {show(path)}\n")
