"""What `run --resume` does before any step starts."""

import os
from collections.abc import Callable
from pathlib import Path

from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts
from job_controller.runs.reuse.backup import ResultBackup, users_files
from job_controller.runs.reuse.planner import ResumePlan
from job_controller.runs.reuse.run_state import RunState
from job_controller.runs.reuse.values import FOLDER, some
from job_controller.runs.workspaces import Workspace

Say = Callable[[str], None]


def run_to_resume(record: Record, workspace: Workspace, analysis: Analysis, state_dir: Path) -> RunFacts:
    runs = record.runs()
    if not runs:
        raise ControllerError(
            f"{state_dir} knows no run in {workspace.path}, so there is nothing to resume. "
            "Use the workspace and config that the run had, or start it without --resume."
        )
    run, mark = runs[-1], workspace.mark()
    if record.is_prepared(run.id) and (mark is None or mark.run_id != run.id):
        raise ControllerError(
            f"The run in {workspace.path} cannot be resumed: the workspace has been removed, "
            "or used by another run. Start afresh without --resume."
        )
    for name, (then, now) in run.changed_parameters(analysis).items():
        if run.overrides is None and name in analysis.parameters and name not in analysis.overrides:
            raise ControllerError(
                f"The parameter {name!r} was {then} and would now be {now}. The run is from a release that "
                f"did not remember -p, so say this once which is meant, with -p {name}=VALUE."
            )
    return run


def announce_parameters(run: RunFacts, analysis: Analysis, say: Say) -> None:
    changed = run.changed_parameters(analysis)
    for name, (then, now) in changed.items():
        say(f"The parameter {name} has changed from {then} to {now}.")
    if same := [f"{name}={text[:200]}" for name, text in analysis.overrides.items() if name not in changed]:
        say(f"As set with -p before: {', '.join(same)}")


def take_in_edits(
    state: RunState, plan: ResumePlan, backup: ResultBackup, workspace: Workspace, warn: Say
) -> None:
    """Undoes what could not be undone once steps are running, and brings the inputs up to date."""
    history, listed, copied = state.history, state.analysis.inputs.contents, state.run.inputs
    given = state.given
    spoilers = {
        owner
        for effect in history.in_place()
        if any(path in listed or path in copied for path in effect.files) or users_files(history, effect, ())
        for owner in effect.owners
    }
    undone = {key for key in {*plan.tied, *spoilers} - plan.kept if not state.planner.is_pinned(key)}
    if any(history.tries[key].workdir is None for key in undone):
        undone = history.tries.keys() - plan.kept  # the steps after them go first
    backup.undo(undone, () if state.is_in_place else listed, state.planner.is_pinned)
    if state.is_in_place:
        return
    removed = [path for path in copied.keys() - listed.keys() if not history.effects_on(path)]
    outdated = {
        path
        for path, content in listed.items()
        if history.content(path) != content and path not in given.edited
        if not history.effects_on(path) or copied.get(path) != content
    }
    if lost := [path for path in outdated if history.content(path) not in (None, copied.get(path))]:
        warn(f"The inputs replace other versions of {some(lost)}. Those are kept in {backup.folder}")
    for path in sorted(removed, reverse=True):
        place = workspace.path / path
        if copied[path] != FOLDER and os.path.lexists(place):
            backup.set_aside(path)
        elif place.is_dir() and not place.is_symlink() and not any(place.iterdir()):
            place.rmdir()
    earlier = {path: [content] for path, content in copied.items()}
    state.analysis.inputs.copy_to(workspace, earlier, backup.set_aside, outdated)
    with history.saving():
        state.attribution.look_at([*removed, *outdated])
