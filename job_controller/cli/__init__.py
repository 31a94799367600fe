"""The `job-controller` command. Each subcommand has a module of its name, imported when it is needed."""

import importlib
import pkgutil
from typing import Any

import click

from job_controller.errors import ControllerError
from job_controller.logs import printable


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ControllerError as error:
            raise click.ClickException(printable(str(error))) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="job-controller")
def main() -> None:
    """Run REANA and Yadage workflows on Slurm, Kubernetes or this machine.

    \b
    Examples:
      job-controller run reana.yaml --backend slurm
      job-controller status
      job-controller logs -f fit_3

    \b
    For completion in bash (with zsh_source, in zsh):
      eval "$(_JOB_CONTROLLER_COMPLETE=bash_source job-controller)"
    """
