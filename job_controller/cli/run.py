"""`job-controller run`"""

import os
import shlex
import sys
from functools import partial
from pathlib import Path

import click

from job_controller.cli._shared import (
    Call,
    complete_backend,
    folder_option,
    parameter_option,
    reana_yaml_argument,
    subcommand,
)
from job_controller.core.homes import Home
from job_controller.errors import ControllerError
from job_controller.runs.backends import LOCAL
from job_controller.runs.dry_run import describe_resume, describe_run
from job_controller.runs.endings import announce_outputs, describe_failure
from job_controller.runs.inputs import KnownInputs
from job_controller.runs.progress import Progress, show_at_home
from job_controller.runs.reana_yaml import load_analysis, resolved
from job_controller.runs.record import last_run, last_workspace
from job_controller.runs.reuse.planner import RerunOptions
from job_controller.runs.run_monitor import KILLED_AT_LOGOUT, Background, RunMonitor, is_killed_at_logout
from job_controller.runs.runs import checked_run
from job_controller.runs.workspaces import Workspace, fresh_folder
from job_controller.workspace.left_results.store import checked_pattern


def _patterns(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> list[str] | None:
    try:
        return [checked_pattern(text) for text in texts if text] if texts else None
    except ValueError as error:
        raise click.BadParameter(f"{error}.") from None


@subcommand("run")
@reana_yaml_argument
@click.option(
    "--backend",
    default="",
    metavar="NAME",
    shell_complete=complete_backend,
    help="Run every step here, whatever its compute_backend.",
)
@folder_option("--workspace", help="Where to run. Default: a new folder.")
@parameter_option
@click.option(
    "-o", "--option", "options", multiple=True, metavar="KEY=VALUE", help="Set an option, such as FROM."
)
@click.option("--resume", is_flag=True, help="Continue a run, and redo what edits touch. Default: the last.")
@click.option("--rerun", multiple=True, metavar="STEP", help="With --resume: run these again. A glob.")
@click.option(
    "--keep", multiple=True, metavar="STEP", help="With --resume: keep these despite edits. A glob."
)
@click.option(
    "--leave",
    multiple=True,
    metavar="GLOB",
    callback=_patterns,
    help="Leave these results on the cluster. --resume remembers it, until --leave ''.",
)
@click.option("--keep-going", is_flag=True, help="After a failure, go on with the steps that do not need it.")
@click.option("--detach", is_flag=True, help="Go on in the background, once the first jobs are accepted.")
@click.option("--dry-run", is_flag=True, help="Check it, show what would be sent and submitted, and stop.")
def command(
    call: Call,
    reana_yaml: Path,
    backend: str,
    workspace: Path | None,
    parameters: tuple[str, ...],
    options: tuple[str, ...],
    resume: bool,
    rerun: tuple[str, ...],
    keep: tuple[str, ...],
    leave: list[str] | None,
    keep_going: bool,
    detach: bool,
    dry_run: bool,
) -> None:
    """Run a serial, Yadage, Snakemake or CWL workflow.

    \b
    Examples:
      job-controller run reana.yaml --backend slurm -p events=1000
      job-controller run reana.yaml --detach --leave '*.root'
      job-controller run reana.yaml --resume
      job-controller run reana.yaml --resume --rerun 'fit_*' --dry-run
    """
    if (rerun or keep) and not resume:
        raise click.UsageError("--rerun and --keep are about an earlier run's steps. Add --resume.")
    rerun_options = RerunOptions(rerun, keep) if resume else None
    background = Background() if detach and not dry_run else None
    progress = Progress(sys.stdout, plain=detach)
    with RunMonitor(progress, call.interrupts) as monitor:
        found, config = call.users_config, call.config
        if found is None or not found.backends:
            lack = "There is no config file" if found is None else "The config lists no backend"
            if backend and backend.lower() != LOCAL:
                raise ControllerError(f"{lack}, so there is no backend {backend!r}. Name one with --config.")
            progress.say(f"{lack}, so all steps run on this machine, with the local backend.")
            backend = LOCAL
        backend = backend and config.backend_name(backend)
        if workspace is None and resume:
            workspace = last_workspace(config.state_dir, resolved(reana_yaml))
        workspace = workspace or fresh_folder(config, resolved(reana_yaml), "run")
        earlier = last_run(Home.of_run(config.state_dir, Workspace(workspace).path)) if resume else None
        backend = backend or (earlier.backend if earlier else "")
        remembered = (earlier and earlier.overrides) or {}
        known = KnownInputs(earlier.inputs, earlier.input_stamps) if earlier else None
        analysis = load_analysis(
            reana_yaml, parameters, progress.warn, options=options, remembered=remembered, known_inputs=known
        )
        if analysis.inputs.at_home:
            progress.say(f"Left out of the inputs: {show_at_home(analysis.inputs.at_home)}")
        if dry_run and rerun_options:
            describe_resume(analysis, config, workspace, backend, rerun_options, progress)
            return
        if dry_run:
            progress.say(describe_run(analysis, config, workspace, backend, progress.warn))
            return
        with checked_run(
            analysis, config, workspace, backend, progress, resume=rerun_options, leave=leave
        ) as run:
            progress.say(f"Workspace: {run.workspace.path}")
            monitor.begin(run.controller.home, run.workspace.path, analysis.path)
            walk_away = partial(_walk_away, background, monitor, call.config_path)
            outcome = run.execute(call.interrupts, keep_going=keep_going, on_under_way=walk_away)
            if outcome.succeeded:
                announce_outputs(run, outcome, progress)
                return
            progress.complain(f"Error: {describe_failure(run, outcome)}")
            progress.complain("To continue, mend the cause and give the same command with --resume.")
        sys.exit(call.interrupts.exit_code or 1)


def _walk_away(background: Background | None, monitor: RunMonitor, config_path: Path | None) -> None:
    if background is None:
        return
    facts, here = monitor.invocation.facts, Progress(sys.stdout)
    if is_killed_at_logout():
        here.warn(KILLED_AT_LOGOUT)
    options = ["--workspace", facts.workspace]
    if config_path:
        options += ["--config", os.path.abspath(config_path)]
    here.say(f"The run goes on in the background, as process {facts.pid} on {facts.host}.")
    here.say(f"  To follow it: job-controller status --follow {shlex.join(options)}")
    here.say(f"  To stop it:   job-controller cancel --run {shlex.join(options)}")
    background.detach(monitor)
