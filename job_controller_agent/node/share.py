"""Prints shell text for scripts/boot.sh, so that `setup` in an allocation sees one step's share."""

import os
import shlex
from typing import List

from job_controller_agent.node.scheduler import job_class


def main(arguments: List[str]) -> int:
    scheduler, steps_at_once, step_cpus = arguments
    share = job_class(scheduler).share_of_one_step(int(steps_at_once), int(step_cpus or 0))
    for name, value in share.items():
        text = f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        os.write(1, os.fsencode(f"{text}\n"))
    return 0
