"""The `job-controller` command. Each subcommand has a module of its name, imported when it is needed."""

import importlib
import pkgutil
import sys
from typing import Any

import click

from job_controller.core.logs import printable
from job_controller.errors import ControllerError
from job_controller.process import tune_interpreter

_EXEC_FAILURE = 125
"""1 and 2 would pass for the exit code of the command that `exec` runs."""


class _Commands(click.Group):
    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.commands:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ControllerError as error:
            failure = click.ClickException(printable(str(error)))
        except click.ClickException as error:
            failure = error
        failure.show()
        sys.exit(_EXEC_FAILURE if ctx.invoked_subcommand == "exec" else failure.exit_code)


_PLACEHOLDERS = [click.Command(each.name) for each in pkgutil.iter_modules(__path__) if each.name[0] != "_"]


@click.group(cls=_Commands, commands=_PLACEHOLDERS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="job-controller")
def main() -> None:
    """Run serial, Yadage, Snakemake and CWL workflows on Slurm, HTCondor,
    Kubernetes or this machine.

    \b
    Examples:
      job-controller init me@login.example.org
      job-controller doctor
      job-controller run reana.yaml
      job-controller status
      job-controller logs -f fit_3

    \b
    For completion in bash (with zsh_source, in zsh):
      eval "$(_JOB_CONTROLLER_COMPLETE=bash_source job-controller)"
    """
    tune_interpreter()
