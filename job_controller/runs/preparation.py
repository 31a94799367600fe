"""Whether a run may start or be resumed in a workspace, and what it does there before any step starts."""

import os
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from job_controller.config.yaml_models import Warn
from job_controller.core import journal
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.engines.paths import OWN_FOLDER
from job_controller.errors import ControllerError
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts, facts_of
from job_controller.runs.reuse.backup import ResultBackup, users_files
from job_controller.runs.reuse.history import History
from job_controller.runs.reuse.jobs import KnownJobs
from job_controller.runs.reuse.names import folders_above, is_litter
from job_controller.runs.reuse.planner import ResumePlan
from job_controller.runs.reuse.run_state import RunState, attribution_for
from job_controller.runs.reuse.values import FOLDER, some
from job_controller.runs.workspaces import Mark, Workspace
from job_controller.workspace.scan import scan
from job_controller_agent.files import walking


def refuse_jobs_of_another_home(workspace: Workspace, home: Home) -> None:
    mark = workspace.mark()
    if mark is None or mark.home == os.path.realpath(home.folder):
        return
    folder = Path(mark.home)
    if os.path.exists(folder / journal.FILE_NAME):
        with closing(journal.Journal(folder)) as other:
            live = [job for job in other.jobs() if not job.state.is_final]
        if any(job.spec.workspace == str(workspace.path) for job in live):
            raise ControllerError(
                f"A run with the state_dir {folder.parent.parent} was cut off in {workspace.path}, "
                "and its jobs may still be running. "
                "Use its config and --resume, or choose another --workspace."
            )


def new_run(
    analysis: Analysis, controller: Controller, record: Record, workspace: Workspace, backend: str
) -> RunFacts:
    live, runs, mark = controller.live_jobs(), record.runs(), workspace.mark()
    is_resumable = runs and mark and mark.run_id == runs[-1].id
    if live and is_resumable and runs[-1].reana_yaml == str(analysis.path):
        raise ControllerError(
            f"An earlier run in {workspace.path} was cut off, and {len(live)} of its jobs "
            "may still be running. Continue it with --resume, which also takes edits in, "
            "stop it with `job-controller cancel --run`, or choose another --workspace."
        )
    holds_files = workspace.path.is_dir() and bool(set(os.listdir(workspace.path)) - {OWN_FOLDER})
    return RunFacts(
        id=str(uuid.uuid4()),
        started=time.time(),
        workspace=str(workspace.path),
        backend=backend,
        in_users_folder=runs[-1].in_users_folder if is_resumable else holds_files,
        **facts_of(analysis),
    )


def prepare(
    analysis: Analysis, controller: Controller, record: Record, workspace: Workspace, warn: Warn
) -> None:
    """Marks the workspace as that of the record's last run, and copies the inputs in. Safe to repeat."""
    history, runs = record.history(), record.runs()
    attribution = attribution_for(analysis, runs[-1], history, KnownJobs.of(controller))
    backup, moved = ResultBackup(attribution, workspace, warn), []
    aside = backup.folder

    def set_aside(path: str) -> None:
        backup.set_aside(path)
        moved.append(path)

    copied: defaultdict[str, set[str]] = defaultdict(set)
    for run in runs:
        for path, content in run.inputs.items():
            copied[path].add(content)
    # A publisher's glob would take the files in earlier steps' folders for results of this run.
    earlier = controller.jobs() if workspace.mark() else []
    folders = {job.spec.workdir.split("/")[0] for job in earlier if job.spec.workdir}
    if workspace.path == analysis.path.parent:
        folders -= analysis.inputs.contents.keys()
    if runs[-1].is_among_users_files:
        folders = _steps_own(folders, history, workspace.path)
    # Another workflow's results may be this one's inputs.
    is_repeat = earlier and history.tries and runs[1:] and runs[-2].reana_yaml == runs[-1].reana_yaml
    workspace.set_mark(Mark(runs[-1].id, os.path.realpath(controller.home.folder)))
    try:
        for path in sorted(folders):
            if os.path.lexists(workspace.path / path):
                set_aside(path)
        if is_repeat:
            attribution.settle(runs[-2].inputs, watched=False)
            keys = history.tries.keys() - set(analysis.workflow.left_out)
            present = [path for each in history.in_place() for path in each.files if path in history.seen]
            backup.undo(keys, () if attribution.is_in_place else runs[-2].inputs, lambda key: False)
            moved += (path for path in present if path not in history.seen)
        analysis.inputs.copy_to(workspace, copied, set_aside)
    finally:
        if moved:
            warn(f"What was in the way of this run is kept in {aside}: {some(moved)}")


def _steps_own(folders: set[str], history: History, workspace: Path) -> set[str]:
    """Those of the folders that hold only results, and the results in the others."""
    results = {path for each in history.in_place() for path in {*each.files} - users_files(history, each, ())}
    unsettled = {each.workdir for each in history.tries.values() if each.is_open}
    own = set()
    for folder in (each for each in folders if (workspace / each).is_dir()):
        entries = scan(str(workspace / folder))[0].items()
        files = {f"{folder}/{os.fsdecode(path)}" for path, each in entries if each.kind != walking.FOLDER}
        unseen = {path for path in files - history.seen.keys() if unsettled & {*folders_above(path)}}
        made = {path for path in files if path in results or path in unseen or is_litter(path)}
        own |= {folder} if made == files else made
    return own


@contextmanager
def writing_workspace() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ControllerError(
            f"Cannot prepare the workspace: {error}. Check that its disk has room and nothing is in the way."
        ) from error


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


def announce_parameters(run: RunFacts, analysis: Analysis, say: Callable[[str], None]) -> None:
    changed = run.changed_parameters(analysis)
    for name, (then, now) in changed.items():
        say(f"The parameter {name} has changed from {then} to {now}.")
    if same := [f"{name}={text[:200]}" for name, text in analysis.overrides.items() if name not in changed]:
        say(f"As set with -p before: {', '.join(same)}")


def take_in_edits(
    state: RunState, plan: ResumePlan, backup: ResultBackup, workspace: Workspace, warn: Warn
) -> None:
    """Undoes what could not be undone once steps are running, and brings the inputs up to date."""
    history, listed, copied = state.history, state.analysis.inputs.contents, state.run.inputs
    given = state.given
    risky = (
        effect
        for effect in history.in_place()
        if any(path in listed or path in copied for path in effect.files) or users_files(history, effect, ())
    )
    spoilers = {owner for effect in risky for owner in effect.owners}
    undone = {key for key in {*plan.tied, *spoilers} - plan.kept if not state.planner.is_pinned(key)}
    if any(history.tries[key].workdir is None for key in undone):
        undone = history.tries.keys() - plan.kept  # the steps after them go first
    backup.undo(undone, () if state.is_in_place else listed, state.planner.is_pinned)
    if state.is_in_place:
        return
    removed = [path for path in copied if path not in listed and not history.effects_on(path)]
    differing = {path for path, content in listed.items() if history.content(path) != content} - given.edited
    outdated = {p for p in differing if not history.effects_on(p) or copied.get(p) != listed[p]}
    if lost := [path for path in outdated if history.content(path) not in (None, copied.get(path))]:
        warn(f"The inputs replace other versions of {some(lost)}. Those are kept in {backup.folder}")
    for path in sorted(removed, reverse=True):
        place = workspace.path / path
        if copied[path] != FOLDER and os.path.lexists(place):
            backup.set_aside(path)
        elif place.is_dir() and not place.is_symlink() and not any(place.iterdir()):
            place.rmdir()
    earlier = {path: [copied[path]] for path in outdated if path in copied}
    state.analysis.inputs.copy_to(workspace, earlier, backup.set_aside, outdated)
    with history.saving():
        state.attribution.look_at([*removed, *outdated])
