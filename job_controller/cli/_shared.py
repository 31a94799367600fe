"""What the subcommands share: their common options, the config, and the ways to name and print jobs."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, partial, wraps
from pathlib import Path
from typing import Any, TypeVar

import click

from job_controller.backend import BackendSettings
from job_controller.config.file import Config, default_config_path, find_config
from job_controller.core.homes import Home
from job_controller.core.jobs import Job
from job_controller.core.lookup import Found, jobs_in, matching_jobs, only_one
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError
from job_controller.runs.backends import LOCAL, with_local_backend
from job_controller.runs.progress import COLOURS, Progress, harmless, write_line
from job_controller.runs.run_monitor import Interrupts
from job_controller.watching.invocations import last_invocation

Ability = TypeVar("Ability")

file_option = partial(click.option, type=click.Path(path_type=Path), metavar="FILE")
folder_option = partial(click.option, type=click.Path(path_type=Path), metavar="DIR")
reana_yaml_argument = click.argument("reana_yaml", type=click.Path(path_type=Path, readable=False))
parameter_option = click.option(
    "-p", "--parameter", "parameters", multiple=True, metavar="KEY=VALUE", help="Set a parameter."
)
_workspace_option = folder_option("--workspace", "only", help="Only the jobs of this workspace.")
_json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_config_option = file_option(
    "--config",
    "config_path",
    envvar="JOB_CONTROLLER_CONFIG",
    help="The config file. Default: $JOB_CONTROLLER_CONFIG, else job-controller/config.yaml in ~/.config.",
)


class Call:
    """One use of a subcommand."""

    def __init__(
        self, config_path: Path | None, workspace: Path | None = None, as_json: bool = False
    ) -> None:
        self.config_path, self.workspace, self.as_json = config_path, workspace, as_json
        self.interrupts = Interrupts()
        self.progress = Progress(sys.stderr if as_json else sys.stdout)

    @cached_property
    def users_config(self) -> Config | None:
        return find_config(self.config_path)

    @cached_property
    def config(self) -> Config:
        return with_local_backend(self.users_config)

    def required_config(self) -> Config:
        if self.users_config is None:
            raise ControllerError(
                f"There is no config at {default_config_path()}. "
                "Write one with `job-controller init HOST`, or name one with --config."
            )
        return self.users_config

    def backend_with(
        self, ability: type[Ability], wanted: str | None, has: str, lacks: str
    ) -> tuple[str, type[Ability], BackendSettings]:
        """The one that is `wanted`, else the default if it has the ability, else the only one that has."""
        config = self.config if wanted == LOCAL else self.required_config()
        kinds = {name: each.type for name, each in config.backends.items() if wanted or each.type != LOCAL}
        classes = {name: backend_class(kind) for name, kind in kinds.items()}
        able = {name: each for name, each in classes.items() if issubclass(each, ability)}
        if not able:
            raise ControllerError(f"No backend in the config {has}. Name another config with --config.")
        name = next(iter(able)) if len(able) == 1 and not wanted else config.backend_name(wanted or "")
        if name not in able:
            raise ControllerError(f"The backend {name!r} {lacks}. Give --backend one of: {', '.join(able)}.")
        return name, able[name], config.backends[name]

    @cached_property
    def state_dir(self) -> Path:
        """To look for jobs in. It warns of those that cannot be looked at from this machine."""
        for home in Home.all_in(self.config.state_dir):
            if host := home.holder_elsewhere():
                invocation = last_invocation(home)
                self.progress.warn(
                    f"The jobs in {invocation.facts.workspace if invocation else home.folder} are left "
                    f"out: their controller is at work on {host}, and only there can its journal be read. "
                    "From here, `status --follow` and `cancel --run` reach a run."
                )
        return self.config.state_dir

    def jobs(self, name: str | None = None, *, required: bool = False) -> list[Found]:
        """Oldest first."""
        if name is not None:
            return matching_jobs(self.state_dir, name, self.workspace)
        if not (jobs := jobs_in(self.state_dir, self.workspace)) and required:
            raise ControllerError(
                f"There are no jobs in {self.workspace or self.state_dir}. "
                "Run a workflow, or check the path and use the run's own config."
            )
        return jobs

    def job(self, name: str, prefer: Callable[[Job], bool]) -> Found:
        """Among several that match, `prefer` may single one out."""
        fitting = self.jobs(name)
        return only_one([found for found in fitting if prefer(found.job)] or fitting, name)


def subcommand(
    name: str, *, workspace: bool = False, json: bool = False, **settings: Any
) -> Callable[[Callable[..., None]], click.Command]:
    """As `click.command`. The function first gets a Call, with --config and the flags that are asked for."""

    def decorate(function: Callable[..., None]) -> click.Command:
        @wraps(function)
        def run(
            config_path: Path | None, only: Path | None = None, as_json: bool = False, **own: Any
        ) -> None:
            call = Call(config_path, only, as_json)
            with call.interrupts:
                try:
                    function(call, **own)
                except KeyboardInterrupt:
                    call.progress.complain("Interrupted.")
                    sys.exit(call.interrupts.exit_code)

        command: click.Command = click.command(name, **settings)(run)
        for option in [*[_workspace_option] * workspace, *[_json_option] * json, _config_option]:
            option(command)
        return command

    return decorate


def complete_job(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        state_dir = Call(context.params.get("config_path")).config.state_dir
        jobs = [found.job for found in jobs_in(state_dir, context.params.get("only"))]
    except ControllerError:
        return []
    return _completions({job.label for job in jobs} | {job.id for job in jobs if start}, start)


def complete_backend(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    try:
        return _completions(Call(context.params.get("config_path")).config.backends, start)
    except ControllerError:
        return []


def _completions(words: Iterable[str], start: str) -> list[str]:
    """The shell puts a word on the command line unquoted."""
    return sorted(word for word in words if word.startswith(start) and re.fullmatch(r"[\w./-]*", word))


job_argument = click.argument("name", metavar="JOB", shell_complete=complete_job)
optional_job = click.argument("name", metavar="[JOB]", required=False, shell_complete=complete_job)


def job_json(job: Job) -> dict[str, Any]:
    """As GET /jobs/{id}/details gives it."""
    from job_controller.api.models import JobDetails  # Flask is slow to import

    return JobDetails.model_validate(job).model_dump()


def print_json(data: object) -> None:
    write_line(sys.stdout, json.dumps(data, indent=2))


def print_table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    table = [list(head), *([harmless(cell).replace("\n", " ") for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    coloured = sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    encoding = sys.stdout.encoding or "utf-8"
    for row in table:
        cells = [
            click.style(cell.ljust(width), fg=COLOURS[cell])
            if coloured and title == "STATUS" and cell in COLOURS
            else cell.ljust(width)
            for title, cell, width in zip(head, row, widths, strict=True)
        ]
        click.echo("  ".join(cells).rstrip().encode(encoding, "backslashreplace").decode(encoding))
