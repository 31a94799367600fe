"""`--dry-run`: what a run or a command would send and submit. It writes nothing and contacts no backend."""

import os
import textwrap
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from job_controller.backend import Backend
from job_controller.config.cluster_folders import asked_folders
from job_controller.config.file import Config
from job_controller.config.yaml_models import Warn
from job_controller.core import admission
from job_controller.core.jobs import Job, JobSpec
from job_controller.errors import ControllerError
from job_controller.runs.backends import backend_for, check_needs
from job_controller.runs.reana_yaml import Analysis
from job_controller.runs.reuse.values import FOLDER
from job_controller.runs.transfers import show_at_home
from job_controller.runs.workspaces import Workspace
from job_controller.watching.detached import detached_backend
from job_controller.watching.wording import counted, size
from job_controller.workspace.index import Index
from job_controller.workspace.paths import show
from job_controller.workspace.project.scanner import ProjectScanner
from job_controller.workspace.scan import scan
from job_controller_agent.files.walking import FILE

FILES_SHOWN = 20
_LAST_LINE = "This was a dry run: nothing was written, and no backend was contacted."


def describe_run(analysis: Analysis, config: Config, path: Path, forced_backend: str, warn: Warn) -> str:
    workspace, workflow, run_id = Workspace(path).path, analysis.workflow, str(uuid.uuid4())
    workflow.check(analysis.parameters, workspace)
    steps, later = workflow.preview(analysis.parameters, workspace)
    lines = [f"Workspace: {workspace}", "", *_files(analysis, workspace), ""]
    lines.append(f"Would submit {counted(len(steps), 'step')}{' at first' if later else ''}:")
    with ExitStack() as held:
        backends: dict[str, Backend] = {}
        for needs in workflow.needs:
            name = backend_for(needs, config, forced_backend)
            if name not in backends:
                backends[name] = held.enter_context(detached_backend(config, name, run_id))
            for warning in check_needs(needs, backends[name], workspace, run_id):
                warn(f"{needs.place}: {warning}")
        for step in steps:
            spec = step.spec(workspace, backend_for(step.needs, config, forced_backend), run_id)
            try:
                lines += _step(step.label, spec, backends[spec.backend])
            except ControllerError as error:
                raise ControllerError(f"{step.needs.place}: {error}") from error
    if any(needs.options.get("cluster_folders") for needs in workflow.needs):
        lines.append("A glob in cluster_folders counts as one file here. The run itself lists it.")
    if later:
        lines.append(f"These stages get their steps once earlier ones have finished: {', '.join(later)}")
    return "\n".join([*lines, "", _LAST_LINE])


def describe_command(spec: JobSpec, config: Config, warn: Warn) -> str:
    with detached_backend(config, spec.backend, spec.workflow_uuid) as backend:
        admission.check_features(spec, backend.features)
        for warning in backend.validate(spec):
            warn(warning)
        step = _step(spec.name, spec, backend)
        with closing(Index(backend.context.folder / "index.sqlite")) as index:
            chosen = ProjectScanner(index, tuple).scan(
                spec.workspace, [Job(id="", spec=spec)], lambda *link: False
            )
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
        "asks for": backend.describe(spec),
        "folders": ", ".join(map(str, asked_folders(spec.options))),
        "mpi": spec.options.get("mpi", ""),
        "secrets": ", ".join(spec.secrets),
        "setup": spec.options.get("setup", "").strip(),
        "command": spec.pretty_command.strip(),
    }
    return [
        f"  {label} on {spec.backend}",
        *(
            f"    {title:10}{textwrap.indent(text, ' ' * 14).lstrip()}"
            for title, text in facts.items()
            if text
        ),
    ]
