"""`job-controller gc`."""

import re
from pathlib import Path

import click

from job_controller.cli import _upkeep

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 86400}


def _age(context: click.Context, parameter: click.Parameter, text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not an age. Write it like 30d, 12h, 10m or 0.")
    return float(match[1]) * _SECONDS[match[2]]


@click.command("gc")
@click.option(
    "--older-than",
    metavar="AGE",
    default="14d",
    show_default=True,
    callback=_age,
    help="How long a workflow must have been idle: days, or a number with d, h, m or s.",
)
@_upkeep.dry_run_option
@_upkeep.upkeep_options
def command(
    config_path: Path | None, backend: str | None, as_json: bool, older_than: float, dry_run: bool
) -> None:
    """Remove what workflows that ended long ago left on a cluster.

    A workspace with a job that is live, or whose results were not fetched, is left whole.

    \b
    Example:
      job-controller gc --older-than 30d --dry-run
    """
    keeper = _upkeep.find_keeper(config_path, backend)
    idle = keeper.upkeep.collect_garbage(keeper.settings, older_than, dry_run)
    removed, kept = [item for item in idle if not item.in_use], [item for item in idle if item.in_use]
    if as_json:
        _upkeep.print_json(keeper, dry_run, removed=removed, kept=kept)
        return
    _upkeep.print_table([*removed, *kept])
    _upkeep.print_removal(removed, dry_run)
    if kept:
        click.echo(f"Kept {_upkeep.total(kept)}, for jobs that are live or wait for `job-controller fetch`.")
