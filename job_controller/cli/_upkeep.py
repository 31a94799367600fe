"""What `cache` and `gc` share."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple, TypeVar

import click
from pydantic import ByteSize

from job_controller.backend import BackendSettings
from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.config.file import default_config_path, find_config
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError
from job_controller.upkeep import Stored, Upkeep
from job_controller.watching.wording import counted

Command = TypeVar("Command", bound=Callable[..., None])

_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60))

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")


class StoringBackend(NamedTuple):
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
    return config_option(backend(_jobs.json_option(command)))


def find_backend(config_path: Path | None, wanted: str | None) -> StoringBackend:
    config = find_config(config_path)
    if config is None:
        raise ControllerError(f"There is no config at {default_config_path()}. Name one with --config.")
    storing = {}
    for name, settings in config.backends.items():
        if issubclass(upkeep := backend_class(settings.type), Upkeep):
            storing[name] = StoringBackend(name, upkeep, settings, config.state_dir)
    if not storing:
        raise ControllerError(
            "No backend in the config keeps files on a cluster. Name another with --config."
        )
    name = config.backend_name(wanted or "")
    if name in storing:
        return storing[name]
    if not wanted and len(storing) == 1:
        return storing.popitem()[1]
    raise ControllerError(
        f"The backend {name!r} keeps no files on a cluster. Give --backend one of: {', '.join(storing)}."
    )


def print_json(backend: StoringBackend, dry_run: bool | None = None, **lists: Sequence[Stored]) -> None:
    head = {"backend": backend.name} | ({} if dry_run is None else {"dry_run": dry_run})
    body = {key: [asdict(item) for item in items] for key, items in lists.items()}
    _jobs.print_json(head | body)


def print_table(items: Sequence[Stored]) -> None:
    if items:
        _jobs.print_table(("KIND", "ID", "SIZE", "IDLE", "IN USE", "NAME"), map(_row, items))


def print_removal(removed: Sequence[Stored], dry_run: bool, kept: Sequence[Stored] = ()) -> None:
    print_table([*removed, *kept])
    verb = "Would remove" if dry_run else "Removed"
    click.echo(f"{verb} {total(removed)}." if removed else "There is nothing to remove.")


def total(items: Sequence[Stored]) -> str:
    return f"{counted(len(items), 'item')}, {_size(sum(item.size for item in items))}"


def _row(item: Stored) -> tuple[str, ...]:
    unit, length = next((pair for pair in _TIME_UNITS if item.idle_seconds >= pair[1]), ("s", 1))
    name = item.name if item.name.isprintable() else ascii(item.name)
    idle = f"{item.idle_seconds // length:.0f} {unit}"
    return item.kind, item.id[:12], _size(item.size), idle, "yes" if item.in_use else "no", name


def _size(size: int) -> str:
    return ByteSize(size).human_readable(separator=" ")
