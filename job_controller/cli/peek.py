"""`job-controller peek`"""

import os
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from job_controller.cli._shared import Call, folder_option, job_argument, subcommand
from job_controller.cli.logs import job_meant, print_pieces, with_headings
from job_controller.watching.output import Pieces, Watch
from job_controller.watching.peeking import Peek
from job_controller.watching.wording import moment, size
from job_controller.workspace.paths import show


@subcommand("peek", workspace=True)
@job_argument
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@folder_option("--to", "folder", help="Copy the files to this folder, outside the workspace.")
def command(call: Call, name: str, paths: tuple[str, ...], follow: bool, folder: Path | None) -> None:
    """List, print or copy what a running job has written.

    A PATH starts at the workspace. A file is printed, and a folder is listed.

    \b
    Examples:
      job-controller peek train
      job-controller peek train metrics.csv -f
      job-controller peek train runs --to ../board -f
    """
    with closing(Watch(call.config, job_meant(call, name), call.progress.warn)) as watch:
        peek = Peek(watch, paths)
        reader = partial(peek.copy_to, folder) if folder else peek.new_bytes
        pieces = _listing_the_rest(watch.read(reader, follow=follow), peek)
        print_pieces(with_headings(pieces) if paths[1:] else (data for _, data in pieces))
        peek.require_all()
        if not peek.listing.files:
            call.progress.complain(f"{watch.job.label} ({watch.job.state.status}) has written no file.")


def _listing_the_rest(pieces: Pieces, peek: Peek) -> Pieces:
    """A file that comes with no bytes gets a line."""
    listing, files = None, {}
    for path, data in pieces:
        if data:
            yield path, data
            continue
        if listing is not peek.listing:
            listing, files = peek.listing, {file.path: file for file in peek.listing.files}
        file = files[path]
        yield b"", os.fsencode(f"{size(file.size):>10}  {moment(file.mtime_ns // 10**9)}  {show(path)}\n")
