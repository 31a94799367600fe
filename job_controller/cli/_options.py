"""What every subcommand takes."""

from functools import partial
from pathlib import Path

import click

file_option = partial(click.option, type=click.Path(path_type=Path), metavar="FILE")
folder_option = partial(click.option, type=click.Path(path_type=Path), metavar="DIR")

config_option = file_option(
    "--config",
    "config_path",
    envvar="JOB_CONTROLLER_CONFIG",
    help="The config file. Default: $JOB_CONTROLLER_CONFIG, else job-controller/config.yaml in ~/.config.",
)
