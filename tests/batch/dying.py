"""`python dying.py CONFIG POINT`: a controller that dies by kill -9 just before or after one call."""

import importlib
import os
import signal
import sys
from pathlib import Path

from job_controller.config.file import load_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home


def die_at(point):
    when, module, owner, method, *wanted = point.split()
    holder = getattr(importlib.import_module(module), owner)
    real = getattr(holder, method)

    def call(*arguments, **options):
        names = [getattr(argument, "__name__", argument) for argument in arguments]
        is_it = all(word in names or word.encode() in names for word in wanted)
        if not (is_it and when == "before"):
            result = real(*arguments, **options)
        if is_it:
            os.kill(os.getpid(), signal.SIGKILL)
        return result

    setattr(holder, method, call)


if __name__ == "__main__":
    die_at(sys.argv[2])
    config = load_config(Path(sys.argv[1]))
    with Controller(config, Home.of_serve(config.state_dir)) as controller:
        controller.wait([job.id for job in controller.jobs()])
    sys.exit("the point was never reached")
