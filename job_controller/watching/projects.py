"""The project that the current folder belongs to, so that `status` shows its jobs."""

import os
from collections.abc import Collection
from pathlib import Path

from job_controller.watching.invocations import last_invocations

_SIGNS = (".job-controller", "reana.yaml", "Snakefile", "workflow/Snakefile")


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
