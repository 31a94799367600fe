"""`job-controller conflicts`"""

import os
from collections.abc import Sequence
from typing import Any

import click

from job_controller.cli._shared import Call, optional_job, print_json, print_table, subcommand
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.watching.conflicts import STEP, WORKSPACE, Conflict, conflicts_of
from job_controller.watching.requests import carry_out
from job_controller.workspace.paths import show, show_some


@subcommand("conflicts", workspace=True, json=True)
@optional_job
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--diff", is_flag=True, help="Show how the step's version differs from the workspace's.")
@click.option(
    "--take",
    "side",
    type=click.Choice([STEP, WORKSPACE]),
    help="Settle them with this version. The other is kept under .job-controller/.",
)
def command(call: Call, name: str | None, paths: tuple[str, ...], diff: bool, side: str | None) -> None:
    """List, compare or settle the paths on which steps clashed.

    JOB is an id, the start of one, a name or a step's folder. PATH is relative to its workspace.
    A step that failed only by clashes is finished once they are all settled.

    \b
    Examples:
      job-controller conflicts
      job-controller conflicts fit_3 --diff
      job-controller conflicts fit_3 results/summary.txt --take step
    """
    if side and (diff or name is None):
        raise click.UsageError("--take needs a JOB, and does not go with --diff.")
    if name is None:
        conflicts = [each for found in call.jobs() for each in _open(found.job)]
    else:
        home, job = call.job(name, lambda job: bool(_open(job)))
        conflicts = _named(job, paths) if paths else _open(job)
    if side:
        _take(call, conflicts, side)
        if job.state is State.FAILED and job.progress.only_clashed and not _open(job):
            carry_out(call.config, [Found(home, job)], Event.SETTLE, lambda reason: None)
            if not call.as_json:
                call.progress.say(f"{job.label} is now finished.")
    elif call.as_json:
        listed = [
            _json(each) | each.versions() | ({"diff": each.diff()} if diff else {}) for each in conflicts
        ]
        print_json({"conflicts": listed})
    elif diff:
        for each in conflicts:
            call.progress.say(f"# {each.job.label} ({each.job.id[:8]})")
            call.progress.say(each.diff().removesuffix("\n"))
    elif conflicts:
        rows = ((c.job.id[:8], c.job.label, show(c.path), *c.versions().values()) for c in conflicts)
        print_table(("ID", "NAME", "PATH", "WORKSPACE'S", "STEP'S"), rows)
    if not conflicts and not call.as_json:
        call.progress.say("There are no open conflicts.")


def _open(job: Job) -> list[Conflict]:
    return [conflict for conflict in conflicts_of(job) if not conflict.taken()]


def _named(job: Job, paths: Sequence[str]) -> list[Conflict]:
    root = job.spec.workspace
    wanted = {os.fsencode(os.path.relpath(os.path.join(root, path), root)) for path in paths}
    conflicts = conflicts_of(job)
    if unknown := wanted - {conflict.path for conflict in conflicts}:
        raise ControllerError(
            f"{job.label} has no conflict on {show_some(unknown)}. "
            f"`job-controller conflicts {job.id[:8]}` lists its paths."
        )
    for conflict in conflicts:
        if conflict.path in wanted and conflict.taken() == STEP:
            raise conflict.settled_already()
    return [conflict for conflict in conflicts if conflict.path in wanted]


def _take(call: Call, conflicts: Sequence[Conflict], side: str) -> None:
    settled = []
    try:
        for conflict in conflicts:
            moved = conflict.take(side)
            other = os.path.join(conflict.job.spec.workspace, os.fsdecode(moved)) if moved else None
            settled.append(_json(conflict) | {"taken": side, "other_version": other})
            if not call.as_json:
                fate = f"The other is kept as {other}" if other else "The other side had no such file."
                call.progress.say(f"{show(conflict.path)}: took the {side}'s version. {fate}")
    finally:
        # Also after an error, since it says where the versions have gone.
        if call.as_json:
            print_json({"conflicts": settled})


def _json(conflict: Conflict) -> dict[str, Any]:
    job = conflict.job
    return {
        "job_id": job.id,
        "job_name": job.spec.name,
        "workflow_workspace": job.spec.workspace,
        "path": os.fsdecode(conflict.path),
    }
