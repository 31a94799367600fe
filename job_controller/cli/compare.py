"""`job-controller compare`"""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import click

from job_controller.cli._shared import (
    Call,
    file_option,
    folder_option,
    parameter_option,
    reana_yaml_argument,
    subcommand,
)
from job_controller.config.file import Config
from job_controller.core.homes import folder_name
from job_controller.errors import ControllerError
from job_controller.report.page import Sheet, check_destination, write_report
from job_controller.runs.comparison.trees import run_trial
from job_controller.runs.comparison.verdict import describe, judge
from job_controller.runs.progress import Progress, write_line
from job_controller.runs.reana_yaml import load_analysis
from job_controller.runs.runs import checked_run
from job_controller.runs.workspaces import fresh_folder


@subcommand("compare")
@reana_yaml_argument
@click.option(
    "--backends", required=True, metavar="A,B", help="Two or more. Each is compared with the first."
)
@click.option("--ignore", multiple=True, metavar="GLOB", help="Leave these paths out.")
@folder_option(
    "--workspace", "parent", help="Where to make a workspace for each backend. Default: a new folder."
)
@parameter_option
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@file_option("--report", help="Also write an HTML page with the backends side by side.")
def command(
    call: Call,
    reana_yaml: Path,
    backends: str,
    ignore: tuple[str, ...],
    parent: Path | None,
    parameters: tuple[str, ...],
    report: Path | None,
) -> None:
    """Run a workflow on several backends, and compare its files.

    \b
    Examples:
      job-controller compare reana.yaml --backends kubernetes,slurm --ignore '*.log'
      job-controller compare reana.yaml --backends local,slurm --report compare.html
    """
    config, interrupts, progress = call.config, call.interrupts, Progress(sys.stderr)
    with ExitStack() as held:
        if report:
            check_destination(report)
        named = _named_backends(backends, config)
        analysis = load_analysis(reana_yaml, parameters, progress.warn)
        # Every file is compared, so none may stay on a cluster.
        analysis = replace(analysis, outputs=["."])
        parent = Path(os.path.expanduser(parent or fresh_folder(config, analysis.path, "compare")))
        runs = {}
        for number, (name, backend) in enumerate(named.items(), 1):
            workspace = parent / f"{number}-{folder_name(backend).rpartition('-')[0]}"
            if os.path.lexists(workspace):
                raise ControllerError(
                    f"{workspace} exists already. Remove it, or choose another --workspace."
                )
            runs[name] = held.enter_context(checked_run(analysis, config, workspace, backend, progress))
        trials = []
        for name, run in runs.items():
            progress.say(f"Running on {name}, in {run.workspace.path}")
            trials.append(run_trial(name, run, ignore, interrupts))
            if interrupts.exit_code:
                raise KeyboardInterrupt
        verdict = judge(trials)
        write_line(sys.stdout, json.dumps(asdict(verdict), indent=2) if call.as_json else describe(verdict))
        if report:
            jobs = {trial.name: [job for _, job in trial.outcome.steps.values()] for trial in trials}
            sheets = [Sheet(name, run.controller.home, jobs[name]) for name, run in runs.items()]
            write_report(report, analysis.path.parent.name, sheets, verdict)
            progress.say(f"The report is {report}")
    sys.exit(0 if verdict.agree else 1)


def _named_backends(text: str, config: Config) -> dict[str, str]:
    """From the name in the report to the backend. Naming one twice tests that a run is repeatable."""
    backends = [config.backend_name(name.strip()) for name in text.split(",") if name.strip()]
    if len(backends) < 2:
        raise ControllerError("--backends needs two names or more, with commas between them: local,slurm.")
    return {
        f"{backend}#{number}" if backends.count(backend) > 1 else backend: backend
        for number, backend in enumerate(backends, 1)
    }
