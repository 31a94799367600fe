"""`python controller.py CONFIG`, with the release on the path: a controller that a test drives by a pipe.

Each line in is a JSON list of jobs to submit. Each line out has the id and state of every job, by name.
"""

import json
import sys
from pathlib import Path

from job_controller.config.file import load_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec

config = load_config(Path(sys.argv[1]))
with Controller(config, Home.of_serve(config.state_dir)) as controller:
    for line in sys.stdin:
        if specs := [JobSpec(**fields) for fields in json.loads(line)]:
            controller.submit_all(specs)
        print(json.dumps({job.spec.name: [job.id, job.state] for job in controller.jobs()}), flush=True)
