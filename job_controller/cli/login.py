"""`job-controller login`."""

from pathlib import Path

import click

from job_controller.cli._options import config_option
from job_controller.config.file import default_config_path, find_config
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError
from job_controller.set_up import Login


@click.command("login")
@config_option
@click.option("--backend", metavar="NAME", help="Default: default_backend, or the only one that has a login.")
@click.option("--end", is_flag=True, help="End the login. Jobs go on running, and wait for the next.")
def command(config_path: Path | None, backend: str | None, end: bool) -> None:
    """Log in to a cluster once, for all later commands.

    It is for sites that ask for a password or a one-time code, and for keys with a passphrase.

    \b
    Examples:
      job-controller login
      job-controller login --backend slurm --end
    """
    config = find_config(config_path)
    if config is None:
        raise ControllerError(
            f"There is no config at {default_config_path()}. "
            "Write one with `job-controller init HOST`, which also logs in, or name one with --config."
        )
    classes = {name: backend_class(settings.type) for name, settings in config.backends.items()}
    logins: dict[str, type[Login]] = {name: c for name, c in classes.items() if issubclass(c, Login)}
    if not logins:
        raise ControllerError("No backend in the config has a login. Name another config with --config.")
    name = next(iter(logins)) if len(logins) == 1 and not backend else config.backend_name(backend or "")
    if name not in logins:
        raise ControllerError(
            f"The backend {name!r} has no login. Give --backend one of: {', '.join(logins)}."
        )
    act = logins[name].log_out if end else logins[name].log_in
    click.echo(act(config.backends[name]))
