"""What every subcommand takes."""

import os
from pathlib import Path

import click

from job_controller.config.file import Config, load_config

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    envvar="JOB_CONTROLLER_CONFIG",
    metavar="FILE",
    help="The config file. Default: $JOB_CONTROLLER_CONFIG, else job-controller/config.yaml in ~/.config.",
)


def default_config_path() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
    return folder / "job-controller" / "config.yaml"


def find_config(path: Path | None) -> Config | None:
    """None if no file is named and there is none in the usual place."""
    if path is None and not default_config_path().exists():
        return None
    return load_config(path or default_config_path())
