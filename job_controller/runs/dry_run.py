"""`--dry-run`: what a run, a resume or a command would send and submit. It writes nothing."""

import os
import textwrap
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache
from pathlib import Path

from job_controller.backend import Backend
from job_controller.config.cluster_folders import asked_folders
from job_controller.config.file import Config
from job_controller.config.yaml_models import Warn
from job_controller.core import admission
from job_controller.core.homes import Home
from job_controller.core.jobs import Job, JobSpec
from job_controller.core.lookup import jobs_of
from job_controller.engines.interface import SelfResumingWorkflow
from job_controller.errors import errors_at
from job_controller.runs.backends import LOCAL, backend_for, check_needs
from job_controller.runs.cluster_data import ClusterData
from job_controller.runs.preparation import announce_parameters, run_to_resume
from job_controller.runs.progress import Progress, show_at_home
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.record import copy_of_record
from job_controller.runs.reuse.decision import Action, Decision
from job_controller.runs.reuse.jobs import KnownJobs, Surroundings
from job_controller.runs.reuse.planner import RerunOptions, ResumePlan
from job_controller.runs.reuse.run_state import RunState
from job_controller.runs.reuse.values import FOLDER, NOTHING, VisibleInputs, some
from job_controller.runs.self_resuming import announce_reasons, outdated_steps
from job_controller.runs.workspaces import Workspace
from job_controller.watching.detached import detached_backend
from job_controller.watching.wording import counted, size, total_of
from job_controller.workspace.index import Index
from job_controller.workspace.left_results.placeholders import placeholders_in
from job_controller.workspace.paths import show
from job_controller.workspace.project.scanner import ProjectScanner
from job_controller.workspace.scan import scan
from job_controller_agent.files.walking import FILE

FILES_SHOWN = 20
_ONLY_LISTED = "This was a dry run: it only listed cluster_folders."
_LAST_LINE = "This was a dry run: nothing was written, and no backend was contacted."


def describe_run(analysis: Analysis, config: Config, path: Path, forced_backend: str, warn: Warn) -> str:
    workspace, workflow, run_id = Workspace(path).path, analysis.workflow, str(uuid.uuid4())
    analysis.check(config, forced_backend, workspace)
    steps, later = workflow.preview(analysis.parameters, workspace)
    lines = [f"Workspace: {workspace}", "", *_files(analysis, workspace), ""]
    lines.append(f"Would submit {counted(len(steps), 'step')}{' at first' if later else ''}:")
    with ExitStack() as held:
        backend = cache(lambda name: held.enter_context(detached_backend(config, name, run_id)))
        for needs in workflow.needs:
            name = backend_for(needs, config, forced_backend)
            for warning in check_needs(needs, backend(name), workspace, run_id):
                warn(f"{needs.place}: {warning}")
        for step in steps:
            spec = step.spec(workspace, backend_for(step.needs, config, forced_backend), run_id)
            with errors_at(step.needs.place):
                lines += _step(step.label, spec, backend(spec.backend))
    has_folders = any(needs.options.get("cluster_folders") for needs in workflow.needs)
    was_asked = has_folders and isinstance(workflow, SelfResumingWorkflow)
    if has_folders and not was_asked:
        lines.append("A glob in cluster_folders counts as one file here. The run itself lists it.")
    if later:
        lines.append(f"These stages get their steps once earlier ones have finished: {', '.join(later)}")
    return "\n".join([*lines, "", _ONLY_LISTED if was_asked else _LAST_LINE])


def describe_command(spec: JobSpec, config: Config, warn: Warn) -> str:
    with detached_backend(config, spec.backend, spec.workflow_uuid) as backend:
        admission.check_features(spec, backend.features)
        for warning in backend.validate(spec):
            warn(warning)
        step = _step(spec.name, spec, backend)
        with closing(Index(backend.context.folder / "index.sqlite")) as index:
            scanner = ProjectScanner(index, tuple)
            chosen = scanner.scan(spec.workspace, [Job(id="", spec=spec)], lambda *link: False)
    lines = [f"Workspace: {spec.workspace}", ""]
    lines += _sizes({path: entry.size for path, entry in chosen.entries.items() if entry.kind == FILE})
    lines += [f"Staying at home: {show_at_home(chosen.at_home)}"] if chosen.at_home else []
    return "\n".join([*lines, "", "Would submit:", *step, "", _LAST_LINE])


def _files(analysis: Analysis, workspace: Path) -> Iterator[str]:
    present = scan(str(workspace))[0] if workspace.is_dir() else {}
    sizes = {path: entry.size for path, entry in present.items() if entry.kind == FILE}
    for path, content in analysis.inputs.contents.items():
        if content != FOLDER:
            sizes[os.fsencode(path)] = os.path.getsize(analysis.inputs.source(path))
    return _sizes(sizes)


def _sizes(sizes: Mapping[bytes, int]) -> Iterator[str]:
    if not sizes:
        yield "Would send no files."
        return
    total = size(sum(sizes.values()))
    yield f"Would send {counted(len(sizes), 'file')}, {total}, less what a backend has already:"
    largest = sorted(sizes, key=lambda path: (-sizes[path], path))
    yield from (f"  {size(sizes[path]):>10}  {show(path)}" for path in largest[:FILES_SHOWN])
    if rest := largest[FILES_SHOWN:]:
        yield f"  {size(sum(sizes[path] for path in rest)):>10}  in {counted(len(rest), 'smaller file')}"


def _step(label: str, spec: JobSpec, backend: Backend) -> Sequence[str]:
    backend.validate(spec)  # the config's rules may go by the step's name
    facts = {
        "image": spec.image or "none",
        "conda": spec.conda["label"] if spec.conda else "",
        "asks for": backend.describe(spec),
        "folders": ", ".join(map(str, asked_folders(spec.options))),
        "mpi": spec.options.get("mpi", ""),
        "secrets": ", ".join(spec.secrets),
        "setup": spec.options.get("setup", "").strip(),
        "command": spec.pretty_command.strip(),
    }
    texts = {title: textwrap.indent(text, " " * 14).lstrip() for title, text in facts.items() if text}
    return [f"  {label} on {spec.backend}", *(f"    {title:10}{text}" for title, text in texts.items())]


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
    analysis: Analysis, config: Config, path: Path, backend: str, options: RerunOptions, progress: Progress
) -> None:
    workspace = Workspace(path)
    analysis.check(config, backend, workspace.path)
    home = Home.of_run(config.state_dir, workspace.path)
    with ExitStack() as held:
        record = held.enter_context(copy_of_record(home))
        run = run_to_resume(record, workspace, analysis, config.state_dir)
        if not record.is_prepared(run.id):
            record.set_prepared(run.id)  # in the copy
        detached = cache(lambda name: held.enter_context(detached_backend(config, name, run.id)))
        for needs in analysis.workflow.needs:
            check_needs(needs, detached(backend_for(needs, config, backend)), workspace.path, run.id)
        jobs = {job.id: job for job in jobs_of(home)}
        options = options.by_label(jobs.values())
        progress.say(f"Workspace: {workspace.path}")
        announce_parameters(run, analysis, progress.say)
        run = replace(run, backend=backend)
        local = {name for name, settings in config.backends.items() if settings.type == LOCAL}
        surroundings = Surroundings(config, lambda name: detached(name) if name in local else None)
        if isinstance(analysis.workflow, SelfResumingWorkflow):
            outdated = outdated_steps(jobs.values(), run, analysis, home, surroundings)
            announce_reasons(
                analysis.workflow, analysis.parameters, workspace.path, options, outdated, progress.say
            )
            has_folders = any(needs.options.get("cluster_folders") for needs in analysis.workflow.needs)
            progress.say(_ONLY_LISTED if has_folders else _LAST_LINE)
            return
        opened = cache(detached)  # counts only those that are asked about cluster_folders
        data = ClusterData(lambda name: opened(config.backend_name(backend or name)))
        known = KnownJobs(jobs.__getitem__, config, home)
        data.give_to(analysis.workflow)
        state = RunState(analysis, run, record, known, options, held, data, surroundings)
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
    progress.say(_ONLY_LISTED if was_asked else _LAST_LINE)
