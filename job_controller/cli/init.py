"""`job-controller init`."""

import os
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import click
import yaml

from job_controller.cli._shared import Call, subcommand
from job_controller.config.file import default_config_path
from job_controller.core.registry import backend_class
from job_controller.errors import ControllerError, os_errors_as
from job_controller.set_up import Discovery, NotThere, Suggestion

_TYPES = ("slurm", "htcondor")


@subcommand("init")
@click.argument("host", default="")
@click.option(
    "--ssh-config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Default: the files that ssh reads.",
)
@click.option(
    "--type",
    "wanted_type",
    type=click.Choice(_TYPES, case_sensitive=False),
    help="Default: the first of these that the host has.",
)
def command(call: Call, host: str, ssh_config: Path | None, wanted_type: str | None) -> None:
    """Write a config for a Slurm cluster or an HTCondor pool.

    HOST is a name, user@name:port, or an alias in ssh_config. On the cluster itself, leave it out.
    Nothing is changed on the cluster.

    \b
    Examples:
      job-controller init
      job-controller init me@login.example.org
      job-controller init cluster --ssh-config ~/work/ssh_config --config cluster.yaml
    """
    path = Path(os.path.expanduser(call.config_path or default_config_path()))
    may_ask, exists = sys.stdin.isatty(), os.path.lexists(path)
    if exists and not (may_ask and click.confirm(f"{path} exists. Replace it?")):
        raise ControllerError(f"{path} exists, and is left as it is. Name another file with --config.")
    types = [wanted_type] if wanted_type else _TYPES
    text = _config_text(*_discover(types, host, ssh_config and ssh_config.absolute(), may_ask))
    with os_errors_as(f"Cannot write {path}", "Choose another --config."):
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w" if exists else "x", encoding="utf-8") as file:
            file.write(text)
    option = f" --config {shlex.quote(str(path))}" if call.config_path else ""
    click.echo(f"Wrote {path}:\n\n{text}\nNext: job-controller doctor{option}")


def _discover(
    types: Sequence[str], host: str, ssh_config: Path | None, may_ask: bool
) -> tuple[str, Sequence[Suggestion]]:
    absent = []
    for type_name in types:
        backend = backend_class(type_name)
        assert issubclass(backend, Discovery)
        try:
            return type_name, backend.discover(host, ssh_config, click.echo, may_ask=may_ask)
        except NotThere as error:
            absent.append(error)
    raise ControllerError("\n".join(map(str, absent)))


def _config_text(type_name: str, suggestions: Sequence[Suggestion]) -> str:
    lines = [f"default_backend: {type_name}", "backends:", f"  {type_name}:", f"    type: {type_name}"]
    for suggestion in suggestions:
        if suggestion.comment:
            # A line break of any kind would end the comment.
            lines.append("    # " + "".join(c if c.isprintable() else "?" for c in suggestion.comment))
        if suggestion.value is not None:
            quoted = yaml.safe_dump(suggestion.value, default_style='"', width=sys.maxsize).strip()
            lines.append(f"    {suggestion.key}: {quoted}")
    return "\n".join(lines) + "\n"
