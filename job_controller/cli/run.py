"""`job-controller run`"""

import sys
from pathlib import Path

import click

from job_controller.cli._jobs import complete_backend
from job_controller.cli._options import config_option
from job_controller.cli._workflows import interruptible, parameter_option, reana_yaml_argument
from job_controller.config.file import find_config
from job_controller.errors import ControllerError
from job_controller.runs.backends import LOCAL, with_local_backend
from job_controller.runs.dry_run import describe_run
from job_controller.runs.endings import announce_outputs, describe_failure
from job_controller.runs.progress import Progress, write_line
from job_controller.runs.reana_yaml import load_analysis
from job_controller.runs.record import last_workspace
from job_controller.runs.runs import checked_run
from job_controller.runs.workspaces import fresh_folder


@click.command("run")
@reana_yaml_argument
@click.option(
    "--backend",
    default="",
    metavar="NAME",
    shell_complete=complete_backend,
    help="Run every step here, whatever its compute_backend.",
)
@click.option(
    "--workspace", type=click.Path(path_type=Path), metavar="DIR", help="Where to run. Default: a new folder."
)
@parameter_option
@click.option("--resume", is_flag=True, help="Continue a run that failed or was cut off. Default: the last.")
@click.option("--dry-run", is_flag=True, help="Check it, show what would be sent and submitted, and stop.")
@config_option
def command(
    reana_yaml: Path,
    backend: str,
    workspace: Path | None,
    parameters: tuple[str, ...],
    resume: bool,
    dry_run: bool,
    config_path: Path | None,
) -> None:
    """Run a serial or Yadage workflow.

    \b
    Examples:
      job-controller run reana.yaml --backend slurm -p events=1000
      job-controller run reana.yaml --resume
      job-controller run reana.yaml --dry-run
    """
    if dry_run and resume:
        raise click.UsageError("--dry-run shows a run from its start. Leave --resume out.")
    progress = Progress(sys.stdout)
    with interruptible() as interrupts:
        found = find_config(config_path)
        config = with_local_backend(found)
        if found is None or not found.backends:
            lack = "There is no config file" if found is None else "The config lists no backend"
            if backend and backend.lower() != LOCAL:
                raise ControllerError(f"{lack}, so there is no backend {backend!r}. Name one with --config.")
            progress.say(f"{lack}, so all steps run on this machine, with the local backend.")
            backend = LOCAL
        backend = backend and config.backend_name(backend)
        analysis = load_analysis(reana_yaml, parameters, progress.warn)
        if workspace is None and resume:
            workspace = last_workspace(config.state_dir, analysis.path)
        workspace = workspace or fresh_folder(config, analysis.path, "run")
        if dry_run:
            progress.say(describe_run(analysis, config, workspace, backend, progress.warn))
            return
        with checked_run(analysis, config, workspace, backend, progress, resume=resume) as run:
            progress.say(f"Workspace: {run.workspace.path}")
            outcome = run.execute(interrupts)
            if outcome.succeeded:
                announce_outputs(run, outcome, progress)
                return
            write_line(sys.stderr, f"Error: {describe_failure(run, outcome)}")
            write_line(sys.stderr, "To continue from here, give the same command with --resume.")
        sys.exit(interrupts.exit_code or 1)
