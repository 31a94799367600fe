"""What `cache` and `gc` share."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypeVar

import click
from pydantic import ByteSize

from job_controller.backend import BackendSettings
from job_controller.cli._options import config_option
from job_controller.config.file import default_config_path, find_config
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError
from job_controller.upkeep import Stored, Upkeep

Command = TypeVar("Command", bound=Callable[..., None])

_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60))

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")


class Keeper(NamedTuple):
    name: str
    upkeep: type[Upkeep]
    settings: BackendSettings
    state_dir: Path


def upkeep_options(command: Command) -> Command:
    backend = click.option(
        "--backend",
        metavar="NAME",
        help="Default: default_backend if it keeps files, else the one that does.",
    )
    return config_option(
        backend(click.option("--json", "as_json", is_flag=True, help="Print JSON.")(command))
    )


def find_keeper(config_path: Path | None, wanted: str | None) -> Keeper:
    config = find_config(config_path)
    if config is None:
        raise ControllerError(f"There is no config at {default_config_path()}. Name one with --config.")
    keepers = {}
    for name, settings in config.backends.items():
        if issubclass(upkeep := backend_class(settings.type), Upkeep):
            keepers[name] = Keeper(name, upkeep, settings, config.state_dir)
    if not keepers:
        raise ControllerError(
            "No backend in the config keeps files on a cluster. Name another with --config."
        )
    name = config.backend_name(wanted or "")
    if name in keepers:
        return keepers[name]
    if not wanted and len(keepers) == 1:
        return keepers.popitem()[1]
    raise ControllerError(
        f"The backend {name!r} keeps no files on a cluster. Give --backend one of: {', '.join(keepers)}."
    )


def print_json(keeper: Keeper, dry_run: bool | None = None, **lists: Sequence[Stored]) -> None:
    head = {"backend": keeper.name} | ({} if dry_run is None else {"dry_run": dry_run})
    body = {key: [asdict(item) for item in items] for key, items in lists.items()}
    click.echo(json.dumps(head | body, indent=2))


def print_table(items: Sequence[Stored]) -> None:
    if not items:
        return
    rows = [("KIND", "ID", "SIZE", "IDLE", "IN USE", "NAME"), *map(_row, items)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(map(str.ljust, row, widths)).rstrip())


def print_removal(items: Sequence[Stored], dry_run: bool) -> None:
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {total(items)}." if items else "There is nothing to remove.")


def total(items: Sequence[Stored]) -> str:
    return f"{len(items)} {'item' if len(items) == 1 else 'items'}, {_size(sum(item.size for item in items))}"


def _row(item: Stored) -> tuple[str, ...]:
    unit, length = next((pair for pair in _TIME_UNITS if item.idle_seconds >= pair[1]), ("s", 1))
    name = item.name if item.name.isprintable() else ascii(item.name)
    idle = f"{item.idle_seconds // length:.0f} {unit}"
    return item.kind, item.id[:12], _size(item.size), idle, "yes" if item.in_use else "no", name


def _size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")
