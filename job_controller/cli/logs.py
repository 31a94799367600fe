"""`job-controller logs`"""

import codecs
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible
from job_controller.core.logs import with_notes
from job_controller.core.lookup import Found, matching_jobs, of_newest_run, only_one
from job_controller.runs.progress import Progress, harmless, write_line
from job_controller.watching.output import Output


@click.command("logs")
@click.argument("name", metavar="JOB", shell_complete=_jobs.complete_job)
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended.")
@_jobs.workspace_option
@click.option("--json", "as_json", is_flag=True, help="Print JSON, an object on each line.")
@config_option
def command(name: str, follow: bool, workspace: Path | None, as_json: bool, config_path: Path | None) -> None:
    """Print a job's output, live from where it runs.

    JOB is an id, the start of one, a name or a step's folder. A name means the job that is under way, else
    the one in the newest run that has it.

    \b
    Examples:
      job-controller logs -f fit_3
      job-controller logs 3f2a > fit.log
    """
    with interruptible():
        config = _jobs.config_at(config_path)
        fitting = matching_jobs(config.state_dir, name, workspace)
        if all(name in (*found.job.names, found.job.spec.stage) for found in fitting):
            fitting = _meant_by_name(fitting, name)
        with closing(Output(config, only_one(fitting, name), Progress(sys.stderr).warn)) as output:
            pieces = output.pieces(follow=follow)
            if as_json:
                for text in _decoded(pieces):
                    click.echo(json.dumps({"text": text}))
                click.echo(json.dumps({"job": _jobs.job_json(output.job)}))
                return
            _print(pieces)
            if notes := with_notes("", output.job):
                write_line(sys.stderr, notes.removesuffix("\n"))


def _meant_by_name(fitting: list[Found], name: str) -> list[Found]:
    if live := [found for found in fitting if not found.job.state.is_final]:
        return live
    # A resumed run has a job for each try of a step.
    ended = list({found.job.spec.key or found.job.id: found for found in of_newest_run(fitting)}.values())
    # A Yadage step in a subworkflow may have the name that is another's label.
    ended = [found for found in ended if found.job.label == name] or ended
    # A serial step has a job for each command, and one that failed is the last.
    if ended[1:] and all(found.job.spec.key.isdecimal() for found in ended):
        ids = ", ".join(found.job.id[:8] for found in ended[:-1])
        write_line(sys.stderr, f"This is the step's last command. Those before it have the ids {ids}.")
        return ended[-1:]
    return ended


def _print(pieces: Iterable[bytes]) -> None:
    """A pipe gets the very bytes. A terminal gets none that could steer it."""
    if not sys.stdout.isatty():
        for piece in pieces:
            click.echo(piece, nl=False)
        return
    text = "\n"
    for text in _decoded(pieces):
        shown = "\r".join(map(harmless, text.split("\r")))  # progress bars redraw their line
        click.echo(shown.encode(sys.stdout.encoding, "backslashreplace"), nl=False)
    if not text.endswith("\n"):
        click.echo()


def _decoded(pieces: Iterable[bytes]) -> Iterator[str]:
    return codecs.iterdecode(pieces, "utf-8", "replace")
