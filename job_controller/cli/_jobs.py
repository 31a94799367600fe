"""What the subcommands that look at jobs share."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click

from job_controller.cli._options import folder_option
from job_controller.config.file import Config, find_config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.lookup import jobs_in
from job_controller.errors import ControllerError
from job_controller.runs.backends import with_local_backend
from job_controller.runs.progress import harmless, write_line
from job_controller.watching.invocations import last_invocation

_COLOURS = {"queued": "yellow", "running": "cyan", "finished": "green", "failed": "red", "stopped": "red"}

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
workspace_option = folder_option("--workspace", help="Only the jobs of this workspace.")


def config_at(path: Path | None) -> Config:
    """Also warns of the jobs that cannot be looked at from this machine."""
    config = quiet_config(path)
    for home in Home.all_in(config.state_dir):
        if host := home.holder_elsewhere():
            invocation = last_invocation(home)
            write_line(
                sys.stderr,
                f"Warning: The jobs in {invocation.facts.workspace if invocation else home.folder} are left "
                f"out: their controller is at work on {host}, and only there can its journal be read. "
                "From here, `status --follow` and `cancel --run` reach a run.",
            )
    return config


def quiet_config(path: Path | None) -> Config:
    return with_local_backend(find_config(path))


def complete_job(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        state_dir = quiet_config(context.params.get("config_path")).state_dir
        jobs = [found.job for found in jobs_in(state_dir, context.params.get("workspace"))]
    except ControllerError:
        return []
    words = {job.label for job in jobs} | {job.id for job in jobs if start}
    # The shell puts a word on the command line unquoted.
    return sorted(word for word in words if word.startswith(start) and _is_one_word(word))


optional_job = click.argument("name", metavar="[JOB]", required=False, shell_complete=complete_job)


def complete_backend(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        names = quiet_config(context.params.get("config_path")).backends
    except ControllerError:
        return []
    return [name for name in names if name.startswith(start) and _is_one_word(name)]


def job_json(job: Job) -> dict[str, Any]:
    """As GET /jobs/{id}/details gives it."""
    from job_controller.api.models import JobDetails  # Flask is slow to import

    return JobDetails.model_validate(job).model_dump()


def print_json(data: object) -> None:
    write_line(sys.stdout, json.dumps(data, indent=2))


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [list(head), *([harmless(cell).replace("\n", " ") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    encoding = sys.stdout.encoding or "utf-8"
    for row in table:
        cells = [
            click.style(cell.ljust(width), fg=_COLOURS[cell])
            if coloured and title == "STATUS" and cell in _COLOURS
            else cell.ljust(width)
            for title, cell, width in zip(head, row, widths, strict=True)
        ]
        click.echo("  ".join(cells).rstrip().encode(encoding, "backslashreplace").decode(encoding))


def _is_one_word(text: str) -> bool:
    return all(character.isalnum() or character in "_-./" for character in text)
