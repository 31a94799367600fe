"""What every subcommand takes."""

from pathlib import Path

import click

config_option = click.option(
    "--config",
    "config_path",
    type=click.Path(path_type=Path),
    envvar="JOB_CONTROLLER_CONFIG",
    metavar="FILE",
    help="The config file. Default: $JOB_CONTROLLER_CONFIG, else job-controller/config.yaml in ~/.config.",
)
