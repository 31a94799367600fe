"""`job-controller cwl`"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import click

from job_controller.cli._shared import Call, folder_option, parameter_option, print_json, subcommand
from job_controller.config.yaml_reader import Node
from job_controller.engines.interface import Unsupported
from job_controller.engines.paths import CWL_JOB_FILE, OUTPUT_OBJECT
from job_controller.errors import ControllerError, os_errors_as
from job_controller.runs.endings import describe_failure
from job_controller.runs.progress import Progress
from job_controller.runs.reana_yaml import Analysis, load_analysis, resolved
from job_controller.runs.record import last_workspace
from job_controller.runs.reuse.planner import RerunOptions
from job_controller.runs.run_monitor import RunMonitor
from job_controller.runs.runs import checked_run
from job_controller.runs.workspaces import fresh_folder
from job_controller_agent.files.removal import remove_tree

UNSUPPORTED = 33
"""The exit code by which a CWL runner says that it lacks a feature."""


@subcommand("cwl")
@click.argument("document")
@click.argument("job_file", required=False)
@folder_option("--outdir", default=".", help="Default: this folder.")
@click.option("--backend", default="", metavar="NAME", help="Run every step here, whatever its hints.")
@folder_option("--workspace", help="Where to run. Default: a new folder, which is removed after a success.")
@parameter_option
@click.option("--resume", is_flag=True, help="Continue a run, and redo what edits touch. Default: the last.")
@click.option("--keep-going", is_flag=True, help="After a failure, go on with the steps that do not need it.")
@click.option("--quiet", is_flag=True, help="Show only warnings and errors.")
def command(
    call: Call,
    document: str,
    job_file: str | None,
    outdir: Path,
    backend: str,
    workspace: Path | None,
    parameters: tuple[str, ...],
    resume: bool,
    keep_going: bool,
    quiet: bool,
) -> None:
    """Run a CWL document as cwl-runner does, and print its outputs.

    \b
    Examples:
      job-controller cwl workflow.cwl job.yml --outdir results
      job-controller cwl packed.cwl#main -p events=1000 --backend slurm
    """
    with open(os.devnull, "w") as nowhere:
        progress = Progress(nowhere if quiet else sys.stderr)
        with RunMonitor(progress, call.interrupts) as monitor:
            config = call.config
            backend = backend and config.backend_name(backend)
            try:
                analysis = _analysis(document, job_file, parameters, progress)
            except Unsupported as error:
                progress.complain(f"Error: {error}")
                sys.exit(UNSUPPORTED)
            _make_outdir(outdir)
            is_temporary = workspace is None and not resume
            if workspace is None and resume:
                workspace = last_workspace(config.state_dir, analysis.path)
            workspace = workspace or fresh_folder(config, analysis.path, "run")
            rerun_options = RerunOptions() if resume else None
            with checked_run(analysis, config, workspace, backend, progress, resume=rerun_options) as run:
                progress.say(f"Workspace: {run.workspace.path}")
                monitor.begin(run.controller.home, run.workspace.path, analysis.path)
                outcome = run.execute(call.interrupts, keep_going=keep_going)
                if not outcome.succeeded:
                    progress.complain(f"Error: {describe_failure(run, outcome)}")
                    progress.complain("To continue, mend the cause and give the same command with --resume.")
                    sys.exit(call.interrupts.exit_code or 1)
                outputs = _hand_over(run.workspace.path, Path(os.path.abspath(outdir)))
            if is_temporary:
                remove_tree(run.workspace.path)
    print_json(outputs)


def _analysis(
    document: str, job_file: str | None, overrides: tuple[str, ...], progress: Progress
) -> Analysis:
    if "://" in document and not document.startswith("file://"):
        raise ControllerError(f"{document} is not on this machine. Download it, and name the copy.")
    path = resolved(Path(_path(document)))
    parameters = {CWL_JOB_FILE: str(resolved(Path(_path(job_file)))) if job_file else ""}
    described = {"workflow": {"type": "cwl", "file": path.name}, "inputs": {"parameters": parameters}}
    return load_analysis(path, overrides, progress.warn, root=Node.of(described, document))


def _path(argument: str) -> str:
    """Test drivers give URIs."""
    if not argument.startswith("file://"):
        return argument
    parts = urlsplit(argument)
    return unquote(parts.path) + (f"#{parts.fragment}" if parts.fragment else "")


def _make_outdir(outdir: Path) -> None:
    with os_errors_as(f"Cannot make {outdir}", "Choose another --outdir."):
        outdir.mkdir(parents=True, exist_ok=True)
    if not os.access(outdir, os.W_OK):
        raise ControllerError(f"You cannot write in {outdir}. Choose another --outdir.")


def _hand_over(workspace: Path, outdir: Path) -> Any:
    """Copies the outputs, and returns the output object with their new places."""
    delivered = workspace / "outputs"
    tops: set[Path] = set()

    def relocated(item: dict[str, Any]) -> dict[str, Any]:
        if item.get("class") in ("File", "Directory"):
            within = Path(item["path"]).relative_to(delivered)
            tops.add(delivered / within.parts[0])
            path = outdir / within
            return item | {"path": str(path), "location": path.as_uri()}
        return item

    outputs = json.loads((workspace / OUTPUT_OBJECT).read_text(), object_hook=relocated)
    try:
        for each in tops if not outdir.samefile(delivered) else ():
            if each.is_dir():
                shutil.copytree(each, outdir / each.name, copy_function=_replace, dirs_exist_ok=True)
            else:
                _replace(each, outdir / each.name)
    except OSError as error:
        raise ControllerError(f"Cannot copy the outputs: {error}. They are in {delivered}.") from error
    return outputs


def _replace(source: str | Path, target: str | Path) -> None:
    """Never writes through a link."""
    Path(target).unlink(missing_ok=True)
    shutil.copy2(source, target)
