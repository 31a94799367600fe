"""What `run --resume` does before any step starts, and its dry run."""

import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from job_controller.config.file import Config
from job_controller.core.homes import Home
from job_controller.core.journal import Journal
from job_controller.engines.self_resuming import SelfResumingWorkflow
from job_controller.errors import ControllerError
from job_controller.runs.backends import LOCAL, backend_for, check_needs
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.progress import Progress
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import Record, RunFacts, copy_of_record
from job_controller.runs.reuse.backup import ResultBackup, users_files
from job_controller.runs.reuse.decision import Action, Decision
from job_controller.runs.reuse.jobs import KnownJobs
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan
from job_controller.runs.reuse.run_state import RunState
from job_controller.runs.reuse.surroundings import Surroundings
from job_controller.runs.reuse.values import FOLDER, NOTHING, VisibleInputs, some
from job_controller.runs.self_resuming import announce_reasons, outdated_steps
from job_controller.runs.workspaces import Workspace
from job_controller.watching.detached import detached_backend
from job_controller.watching.wording import total_of
from job_controller.workspace.left_results.placeholders import placeholders_in

Say = Callable[[str], None]
_WAS_DRY = "This was a dry run: nothing was written, and no backend was contacted."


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


def _sure_to_run(state: RunState, plan: ResumePlan) -> dict[str, Decision]:
    """By label, the steps that are known already and will run whatever the earlier ones write."""
    sure = {}
    for step in state.analysis.workflow.preview(state.analysis.parameters, state.workspace)[0]:
        if step.workdir is None:
            earlier = state.history.tries.get(step.key)
            visible = VisibleInputs(state.given.listing, earlier.visible.upstream if earlier else NOTHING)
            if (decision := state.planner.decide(step, visible, plan.tied)).action is Action.RUN:
                sure[step.label] = decision
    return sure


def describe_resume(
    analysis: Analysis,
    config: Config,
    path: Path,
    backend: str,
    rerun_options: RerunOptions,
    progress: Progress,
) -> None:
    workspace = Workspace(path)
    analysis.workflow.check(analysis.parameters, workspace.path)
    home = Home.of_run(config.state_dir, workspace.path)
    with ExitStack() as held:
        record = held.enter_context(copy_of_record(home))
        run = run_to_resume(record, workspace, analysis, config.state_dir)
        if not record.is_prepared(run.id):
            record.set_prepared(run.id)  # in the copy
        for needs in analysis.workflow.needs:
            with detached_backend(config, backend_for(needs, config, backend or run.backend), run.id) as each:
                check_needs(needs, each, workspace.path, run.id)
        with closing(Journal(home.folder)) as journal:
            jobs = {job.id: job for job in journal.jobs()}
        rerun_options = rerun_options.by_label(jobs.values())
        progress.say(f"Workspace: {workspace.path}")
        announce_parameters(run, analysis, progress.say)
        run = replace(run, backend=backend or run.backend)
        surroundings = Surroundings(
            config,
            lambda name: (
                held.enter_context(detached_backend(config, name, run.id))
                if config.backends[name].type == LOCAL
                else None
            ),
        )
        if isinstance(analysis.workflow, SelfResumingWorkflow):
            outdated = outdated_steps(jobs.values(), run, analysis, home, surroundings)
            announce_reasons(analysis.workflow, analysis, workspace, rerun_options, outdated, progress)
            progress.say(_WAS_DRY)
            return
        opened = cache(lambda name: held.enter_context(detached_backend(config, name, run.id)))
        data = ClusterData(lambda name: opened(config.backend_name(backend or run.backend or name)))
        known = KnownJobs(jobs.__getitem__, config, home)
        state = RunState(data.given_to(analysis), run, record, known, rerun_options, held, data, surroundings)
        state.catch_up(list(jobs.values()), progress.warn)
        plan = state.plan()
        if doomed := state.doomed(plan):
            progress.say(f"Would first cancel the jobs of {some((each.label for each in doomed), 50)}.")
        for step, decision in plan.steps:
            progress.say(f"{step.label} {decision}")
        first = some(step.label for step, decision in plan.steps if decision.action is not Action.KEEP)
        sure = _sure_to_run(state, plan)
        for name in plan.later if first else ():
            progress.say(f"{name} {sure.get(name) or f'is decided after {first}'}")
    if left := placeholders_in(workspace.path):
        progress.say(f"This assumes that the cluster still has what was left there: {total_of(left)}.")
    was_asked = opened.cache_info().currsize
    progress.say("This was a dry run: it only listed cluster_folders." if was_asked else _WAS_DRY)
