"""`job-controller logs`"""

import codecs
import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import closing
from functools import partial

import click

from job_controller.cli._shared import Call, job_argument, job_json, subcommand
from job_controller.core.logs import LOG_FILES, with_notes
from job_controller.core.lookup import Found, of_newest_run, only_one
from job_controller.runs.progress import harmless, write_line
from job_controller.watching.output import Pieces, Watch
from job_controller.watching.peeking import Peek
from job_controller.workspace.paths import show

_decoded = partial(codecs.iterdecode, encoding="utf-8", errors="replace")


@subcommand("logs", workspace=True)
@job_argument
@click.option("-f", "--follow", is_flag=True, help="Go on until the job has ended, with a rule's log files.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, an object on each line.")
def command(call: Call, name: str, follow: bool) -> None:
    """Print a job's output, live from where it runs.

    JOB is an id, the start of one, a name or a step's folder. A name means the job that is under way, else
    the one in the newest run that has it.

    \b
    Examples:
      job-controller logs -f fit_3
      job-controller logs 3f2a > fit.log
    """
    with closing(Watch(call.config, job_meant(call, name), call.progress.warn)) as watch:
        files = watch.job.spec.options.get(LOG_FILES) if follow and not call.as_json else None
        others = [partial(_log_files, Peek(watch, files), watch)] if files else []
        pieces = with_headings(watch.read(watch.output, *others, follow=follow))
        if call.as_json:
            for text in _decoded(pieces):
                click.echo(json.dumps({"text": text}))
            click.echo(json.dumps({"job": job_json(watch.job)}))
            return
        print_pieces(pieces)
        if notes := with_notes("", watch.job):
            write_line(sys.stderr, notes.removesuffix("\n"))


def _log_files(peek: Peek, watch: Watch) -> Pieces:
    filled = (piece for piece in peek.new_bytes() if piece[1])
    return watch.or_tell("The rule's log files cannot be shown.", filled)


def job_meant(call: Call, name: str) -> Found:
    fitting = call.jobs(name)
    if all(name in (*found.job.names, found.job.spec.stage) for found in fitting):
        fitting = _meant_by_name(fitting, name)
    return only_one(fitting, name)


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


def with_headings(pieces: Pieces) -> Iterator[bytes]:
    """As `tail` shows several files. The job's own output, whose path is empty, begins with none."""
    current, gap = b"", b""
    for path, data in pieces:
        if path != current:
            yield b"%s==> %s <==\n" % (gap, os.fsencode(show(path)) if path else b"output")
        current, gap = path, b"\n"
        yield data


def print_pieces(pieces: Iterable[bytes]) -> None:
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
