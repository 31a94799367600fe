"""What the subcommands that wait for jobs share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from job_controller.runs.progress import write_line
from job_controller.runs.run_monitor import Interrupts

reana_yaml_argument = click.argument("reana_yaml", type=click.Path(path_type=Path, readable=False))
parameter_option = click.option(
    "-p", "--parameter", "parameters", multiple=True, metavar="KEY=VALUE", help="Set a parameter."
)


@contextmanager
def interruptible(also_tell: Callable[[str], None] = lambda text: None) -> Iterator[Interrupts]:
    with Interrupts() as interrupts:
        try:
            yield interrupts
        except KeyboardInterrupt:
            write_line(sys.stderr, "Interrupted.")
            also_tell("Interrupted.")
            sys.exit(interrupts.exit_code)
