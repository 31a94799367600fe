"""`job-controller cache`."""

from pathlib import Path

import click
from pydantic import ByteSize, TypeAdapter, ValidationError

from job_controller.cli import _upkeep


def _size(context: click.Context, parameter: click.Parameter, text: str) -> int:
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValidationError:
        raise click.BadParameter(f"{text!r} is not a size. Write it like 500MB or 20GiB.") from None


@click.group("cache")
def command() -> None:
    """Show or free a cluster's cache of images and large inputs.

    \b
    Examples:
      job-controller cache ls
      job-controller cache prune --max-size 20GiB
    """


@command.command("ls")
@_upkeep.upkeep_options
def list_entries(config_path: Path | None, backend: str | None, as_json: bool) -> None:
    """List the entries, least recently used first.

    \b
    Example:
      job-controller cache ls --backend slurm --json
    """
    storing = _upkeep.find_backend(config_path, backend)
    entries = storing.upkeep.list_cache(storing.settings)
    if as_json:
        _upkeep.print_json(storing, entries=entries)
    else:
        _upkeep.print_table(entries)
        click.echo(f"The cache holds {_upkeep.total(entries)}." if entries else "The cache is empty.")


@command.command()
@click.option(
    "--max-size", metavar="SIZE", default="0", callback=_size, help="Stop at this size, like 20GiB."
)
@_upkeep.dry_run_option
@_upkeep.upkeep_options
def prune(config_path: Path | None, backend: str | None, as_json: bool, max_size: int, dry_run: bool) -> None:
    """Remove the entries that are not in use, least recently used first.

    \b
    Example:
      job-controller cache prune --max-size 20GiB --dry-run
    """
    storing = _upkeep.find_backend(config_path, backend)
    removed = storing.upkeep.prune_cache(storing.settings, max_size, dry_run)
    if as_json:
        _upkeep.print_json(storing, dry_run, removed=removed)
    else:
        _upkeep.print_removal(removed, dry_run)
