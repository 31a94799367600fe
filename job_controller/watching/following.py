"""Which run `status` is about, and for `--follow` the lines of its `run` command, read from outside it."""

import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from job_controller.core.backoff import Backoff
from job_controller.core.logs import read_part
from job_controller.errors import ControllerError, os_errors_as
from job_controller.watching.invocations import Invocation, last_invocations

_SIGNS = (".job-controller", "reana.yaml", "Snakefile", "workflow/Snakefile")

_PIECE = 1024 * 1024
_POLLING = Backoff(0.05, 1.0)


def project_here(state_dir: Path, workspaces: Collection[str]) -> tuple[Path, set[str]] | None:
    """Its folder, and those of the workspaces that lie in it or whose reana.yaml does."""
    places = [(Path(os.path.realpath(workspace)), workspace) for workspace in workspaces]
    runs = (each.facts for each in last_invocations(state_dir, None))
    places += [(Path(facts.reana_yaml).parent, facts.workspace) for facts in runs]
    try:
        here = Path.cwd()
    except FileNotFoundError:
        return None
    for folder in (here, *here.parents):
        inside = {workspace for place, workspace in places if place.is_relative_to(folder)}
        if any(place == folder for place, _ in places) or any(os.path.exists(folder / s) for s in _SIGNS):
            return folder, inside
        if os.path.exists(folder / ".git"):
            return (folder, inside) if inside else None
    return None


def run_to_follow(state_dir: Path, workspace: Path | None) -> Invocation:
    """The one that is under way, else the newest. In a project's folder, of that project."""
    known = last_invocations(state_dir, workspace)
    if not workspace and (project := project_here(state_dir, [each.facts.workspace for each in known])):
        workspace, own = project
        known = [each for each in known if each.facts.workspace in own]
    if not known:
        raise ControllerError(
            f"There is no `run` to follow in {workspace or state_dir}. Use the run's own config. "
            "For a job of `serve` or of a Session, use `job-controller logs -f`."
        )
    alive = [each for each in known if each.is_alive()]
    if len(alive) > 1:
        places = "".join(f"\n  {each.facts.workspace}" for each in alive)
        raise ControllerError(f"{len(alive)} runs are under way. Choose one with --workspace:{places}")
    return (alive or known)[-1]


def lines_of(invocation: Invocation) -> Iterator[str]:
    """From its first, until the command has ended."""
    offset, unfinished, empty_reads = 0, b"", 0
    while True:
        is_alive = invocation.is_alive()  # before the read, which then gets the last lines
        with os_errors_as(f"Cannot read {invocation.log}", "Check its disk."):
            data = read_part(invocation.log, offset, _PIECE).data
        offset += len(data)
        *lines, unfinished = (unfinished + data).split(b"\n")
        yield from (line.decode(errors="replace") for line in lines)
        if not data and not is_alive:
            return
        empty_reads = 0 if data else empty_reads + 1
        time.sleep(_POLLING.pause(empty_reads))
