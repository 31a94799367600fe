"""`job-controller login`."""

import click

from job_controller.cli._shared import Call, subcommand
from job_controller.set_up import Login


@subcommand("login")
@click.option("--backend", metavar="NAME", help="Default: default_backend, or the only one that has a login.")
@click.option("--end", is_flag=True, help="End the login. Jobs go on running, and wait for the next.")
def command(call: Call, backend: str | None, end: bool) -> None:
    """Log in to a cluster once, for all later commands.

    It is for sites that ask for a password or a one-time code, and for keys with a passphrase.

    \b
    Examples:
      job-controller login
      job-controller login --backend slurm --end
    """
    words = "has a login", "has no login"
    _, login, settings = call.backend_with(Login, backend, *words)  # type: ignore[type-abstract]
    click.echo(login.log_out(settings) if end else login.log_in(settings))
