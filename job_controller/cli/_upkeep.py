"""What `cache` and `gc` share."""

from collections.abc import Sequence
from dataclasses import asdict

import click

from job_controller.backend import BackendSettings
from job_controller.cli._shared import Call, print_json, print_table
from job_controller.upkeep import Stored, Upkeep
from job_controller.watching.wording import counted, size

_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60))

dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would go, and remove nothing.")


backend_option = click.option(
    "--backend", metavar="NAME", help="Default: default_backend if it keeps files, else the one that does."
)


def find_backend(call: Call, wanted: str | None) -> tuple[str, type[Upkeep], BackendSettings]:
    words = "keeps files on a cluster", "keeps no files on a cluster"
    return call.backend_with(Upkeep, wanted, *words)  # type: ignore[type-abstract]


def print_stored(call: Call, facts: dict[str, object], summary: str, **lists: Sequence[Stored]) -> None:
    """JSON gets the `facts`, and people the `summary`."""
    if call.as_json:
        print_json(facts | {key: list(map(asdict, items)) for key, items in lists.items()})
        return
    if rows := [_row(item) for items in lists.values() for item in items]:
        print_table(("KIND", "ID", "SIZE", "IDLE", "IN USE", "NAME"), rows)
    click.echo(summary)


def removal(removed: Sequence[Stored], dry_run: bool) -> str:
    verb = "Would remove" if dry_run else "Removed"
    return f"{verb} {total(removed)}." if removed else "There is nothing to remove."


def total(items: Sequence[Stored]) -> str:
    return f"{counted(len(items), 'item')}, {size(sum(item.size for item in items))}"


def _row(item: Stored) -> tuple[str, ...]:
    unit, length = next((pair for pair in _TIME_UNITS if item.idle_seconds >= pair[1]), ("s", 1))
    name = item.name if item.name.isprintable() else ascii(item.name)
    idle = f"{item.idle_seconds // length:.0f} {unit}"
    return item.kind, item.id[:12], size(item.size), idle, "yes" if item.in_use else "no", name
