"""`job-controller cache`."""

import click
from pydantic import ByteSize, TypeAdapter, ValidationError

from job_controller.cli import _upkeep
from job_controller.cli._shared import Call, subcommand


def _size(context: click.Context, parameter: click.Parameter, text: str) -> int:
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValidationError:
        raise click.BadParameter(f"{text!r} is not a size. Write it like 500MB or 20GiB.") from None


@subcommand("ls", json=True)
@_upkeep.backend_option
def list_entries(call: Call, backend: str | None) -> None:
    """List the entries, least recently used first.

    \b
    Example:
      job-controller cache ls --backend slurm --json
    """
    name, upkeep, settings = _upkeep.find_backend(call, backend)
    entries = upkeep.list_cache(settings)
    summary = f"The cache holds {_upkeep.total(entries)}." if entries else "The cache is empty."
    _upkeep.print_stored(call, {"backend": name}, summary, entries=entries)


@subcommand("prune", json=True)
@click.option(
    "--max-size", metavar="SIZE", default="0", callback=_size, help="Stop at this size, like 20GiB."
)
@_upkeep.dry_run_option
@_upkeep.backend_option
def prune(call: Call, backend: str | None, max_size: int, dry_run: bool) -> None:
    """Remove the entries that are not in use, least recently used first.

    \b
    Example:
      job-controller cache prune --max-size 20GiB --dry-run
    """
    name, upkeep, settings = _upkeep.find_backend(call, backend)
    removed = upkeep.prune_cache(settings, max_size, dry_run)
    summary = _upkeep.removal(removed, dry_run)
    _upkeep.print_stored(call, {"backend": name, "dry_run": dry_run}, summary, removed=removed)


@click.group("cache", commands=[list_entries, prune])
def command() -> None:
    """Show or free the cache of images, inputs and environments.

    \b
    Examples:
      job-controller cache ls
      job-controller cache prune --max-size 20GiB
    """
