"""`job-controller conflicts`"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from job_controller.cli import _jobs
from job_controller.cli._options import config_option
from job_controller.core.jobs import Job
from job_controller.core.lookup import find_job, jobs_in
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError
from job_controller.runs.progress import write_line
from job_controller.watching.conflicts import STEP, WORKSPACE, Conflict, conflicts_of
from job_controller.watching.requests import carry_out
from job_controller.workspace.paths import show, show_some


@click.command("conflicts")
@_jobs.optional_job
@click.argument("paths", metavar="[PATH]...", nargs=-1)
@click.option("--diff", is_flag=True, help="Show how the step's version differs from the workspace's.")
@click.option(
    "--take",
    "side",
    type=click.Choice([STEP, WORKSPACE]),
    help="Settle them with this version. The other is kept under .job-controller/.",
)
@_jobs.workspace_option
@_jobs.json_option
@config_option
def command(
    name: str | None,
    paths: tuple[str, ...],
    diff: bool,
    side: str | None,
    workspace: Path | None,
    as_json: bool,
    config_path: Path | None,
) -> None:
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
    config = _jobs.config_at(config_path)
    if name is None:
        conflicts = [each for found in jobs_in(config.state_dir, workspace) for each in _open(found.job)]
    else:
        home, job = find_job(config.state_dir, name, lambda job: bool(_open(job)), workspace)
        conflicts = _named(job, paths) if paths else _open(job)
    if side:
        _take(conflicts, side, as_json)
        if job.state is State.FAILED and job.progress.only_clashed and not _open(job):
            carry_out(config, home, [job], Event.SETTLE, lambda reason: None)
            if not as_json:
                write_line(sys.stdout, f"{job.label} is now finished.")
    elif as_json:
        listed = [
            _json(each) | each.versions() | ({"diff": each.diff()} if diff else {}) for each in conflicts
        ]
        _jobs.print_json({"conflicts": listed})
    elif diff:
        for each in conflicts:
            write_line(sys.stdout, f"# {each.job.label} ({each.job.id[:8]})")
            write_line(sys.stdout, each.diff().removesuffix("\n"))
    elif conflicts:
        rows = ((c.job.id[:8], c.job.label, show(c.path), *c.versions().values()) for c in conflicts)
        _jobs.print_table(("ID", "NAME", "PATH", "WORKSPACE'S", "STEP'S"), rows)
    if not conflicts and not as_json:
        write_line(sys.stdout, "There are no open conflicts.")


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


def _take(conflicts: Sequence[Conflict], side: str, as_json: bool) -> None:
    settled = []
    try:
        for conflict in conflicts:
            moved = conflict.take(side)
            other = os.path.join(conflict.job.spec.workspace, os.fsdecode(moved)) if moved else None
            settled.append(_json(conflict) | {"taken": side, "other_version": other})
            if not as_json:
                fate = f"The other is kept as {other}" if other else "The other side had no such file."
                write_line(sys.stdout, f"{show(conflict.path)}: took the {side}'s version. {fate}")
    finally:
        # Also after an error, since it says where the versions have gone.
        if as_json:
            _jobs.print_json({"conflicts": settled})


def _json(conflict: Conflict) -> dict[str, Any]:
    job = conflict.job
    return {
        "job_id": job.id,
        "job_name": job.spec.name,
        "workflow_workspace": job.spec.workspace,
        "path": os.fsdecode(conflict.path),
    }
