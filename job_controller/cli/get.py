"""`job-controller get`"""

import glob
import os
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import click

from job_controller.backend import Backend
from job_controller.cli._shared import Call, folder_option, subcommand
from job_controller.errors import ControllerError
from job_controller.watching.detached import detached_backend
from job_controller.watching.wording import total_of
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher
from job_controller.workspace.left_results.placeholders import is_marked, placeholders_under
from job_controller.workspace.paths import show_some


@subcommand("get")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False))
@folder_option(
    "--workspace", help="The workspace that they belong to. Default: the one that holds the first PATH."
)
def command(call: Call, paths: tuple[str, ...], workspace: Path | None) -> None:
    """Bring results that were left on the cluster, and verify them.

    PATH is a file, a folder or a glob, from the workspace down or from the current folder. This works beside
    a running `run` or `serve`, and an interrupted transfer goes on where it stopped.

    \b
    Examples:
      job-controller get data/events.bin --workspace fit-run
      job-controller get 'fit_*/*.root' --workspace fit-run
      job-controller get fit-run/data
    """
    progress = call.progress
    with ExitStack() as held:
        root = Path(os.path.realpath(os.path.expanduser(workspace))) if workspace else _holding(paths[0])
        if not os.path.isdir(root):
            raise ControllerError(f"There is no workspace at {root}. Check --workspace.")
        wanted = placeholders_under(root, [place for path in paths for place in _places(root, path)])
        if not wanted:
            progress.say("There is nothing to get: all of that is in the workspace already.")
            return
        config = call.config

        @cache
        def backend(name: str) -> Backend | None:
            is_known = name in config.backends
            return held.enter_context(detached_backend(config, name, "upkeep")) if is_known else None

        progress.say(f"Fetching {total_of(wanted)}: {show_some(wanted)}")
        show = progress.say if sys.stdout.isatty() else lambda text: None
        RemoteResultFetcher(workspace=root, backends=backend, progress=show).bring(wanted)
    progress.say(f"Verified, and now in {root}")


def _holding(path: str) -> Path:
    place = _without_links_above(path)
    if found := next(filter(is_marked, (Path(os.path.realpath(path)), *place.parents)), None):
        return found
    raise ControllerError(f"{path} is in no workspace that has results on a cluster. Give --workspace.")


def _places(workspace: Path, path: str) -> list[str]:
    for start in (workspace, Path()) if path else ():
        names = [path] if os.path.lexists(start / path) else glob.glob(path, root_dir=start, recursive=True)
        places = [_without_links_above(start / name) for name in names]
        places = [workspace if os.path.realpath(place) == str(workspace) else place for place in places]
        if inside := [str(place) for place in places if place.is_relative_to(workspace)]:
            return inside
    raise ControllerError(
        f"{path!r} fits nothing in {workspace}. `job-controller status` lists what is on the cluster."
    )


def _without_links_above(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(os.path.realpath(Path(path).parent), Path(path).name)))
