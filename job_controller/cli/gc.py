"""`job-controller gc`."""

import os
import re
from pathlib import Path

import click

from job_controller.cli import _upkeep
from job_controller.cli._shared import Call, folder_option, subcommand
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.upkeep import LEFT_RESULTS

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "": 86400}
_USUAL_AGE = 14 * _SECONDS["d"]


def _age(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhd]?)", text.strip().lower())
    if not match:
        raise click.BadParameter(f"{text!r} is not an age. Write it like 30d, 12h, 10m or 0.")
    return float(match[1]) * _SECONDS[match[2]]


@subcommand("gc", json=True)
@click.option(
    "--older-than",
    metavar="AGE",
    callback=_age,
    help="How long a workflow must have been idle: days, or a number with d, h, m or s. "
    "Default: 14d, or 0 with --workspace.",
)
@folder_option("--workspace", help="Only what this workspace left.")
@click.option("--left-too", is_flag=True, help="Also results that were left there, and have no other copy.")
@_upkeep.dry_run_option
@_upkeep.backend_option
def command(
    call: Call,
    backend: str | None,
    older_than: float | None,
    workspace: Path | None,
    left_too: bool,
    dry_run: bool,
) -> None:
    """Remove what workflows that ended long ago left on a cluster.

    A workspace with a job that is live, or whose results were not fetched, is left whole. So is one with
    results that were left on the cluster, without --left-too.

    \b
    Examples:
      job-controller gc --older-than 30d --dry-run
      job-controller gc --workspace fit-run
    """
    name, upkeep, settings = _upkeep.find_backend(call, backend)
    path = os.path.realpath(os.path.expanduser(workspace)) if workspace else None
    if path and not dry_run and Home.of_run(call.config.state_dir, Path(path)).is_claimed():
        raise ControllerError(
            f"A run is using the workspace {path}. Wait for it, or stop it with `cancel --run`."
        )
    age = older_than if older_than is not None else 0 if path else _USUAL_AGE
    idle = upkeep.collect_garbage(settings, age, dry_run, workspace=path, left_too=left_too)
    removed, kept = [item for item in idle if not item.in_use], [item for item in idle if item.in_use]
    summary = _upkeep.removal(removed, dry_run)
    if busy := [item for item in kept if item.kind != LEFT_RESULTS]:
        summary += f"\nKept {_upkeep.total(busy)}, for jobs that are live or wait for `job-controller fetch`."
    if left := [item for item in kept if item.kind == LEFT_RESULTS]:
        summary += (
            f"\nKept {_upkeep.total(left)}, for results that were left on the cluster. "
            "`job-controller get` brings those, and --left-too removes them."
        )
    _upkeep.print_stored(call, {"backend": name, "dry_run": dry_run}, summary, removed=removed, kept=kept)
