"""Measures the bytes that the cache saves, on the Slurm lab. docs/reference/performance.md has the figures.

python benchmarks/cache.py [--mib 1024]
"""

import argparse
import hashlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from lab import SlurmLab

from job_controller.config.file import parse_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.jobs import JobSpec

MIB = 1 << 20


def run_together(lab, config, source, count):
    """New controllers each run one step that reads the input, in a new workspace."""
    with source.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    lab.relay.reset_counts()
    began, started = time.monotonic(), []
    for _ in range(count):
        workspace = Path(tempfile.mkdtemp(dir=lab.workspaces))
        os.link(source, workspace / "input")
        controller = Controller(config, Home(config.state_dir / workspace.name))
        controller.start()
        command = f"sha256sum {workspace}/input"
        spec = JobSpec(
            name="read", workspace=str(workspace), image="docker.io/library/bash:5", command=command
        )
        started.append((controller, controller.submit(spec).id))
    for controller, job in started:
        with controller:
            controller.wait([job])
            if checksum not in controller.log_text(job):
                sys.exit(f"The step did not see its input:\n{controller.log_text(job)}")
    return {
        "bytes_up": lab.relay.bytes_up,
        "share_of_input": round(lab.relay.bytes_up / source.stat().st_size, 6),
        "seconds": round(time.monotonic() - began, 1),
    }


def random_file(path, mib):
    with path.open("wb") as file:
        for _ in range(mib):
            file.write(os.urandom(MIB))
    return path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mib", type=int, default=1024, help="the size of the input that is run twice")
    options = parser.parse_args()
    with SlurmLab() as lab:
        config = parse_config(
            {"state_dir": str(lab.root / "state"), "backends": {"slurm": lab.backend_config()}}
        )
        shared, large = random_file(lab.workspaces / "a", 96), random_file(lab.workspaces / "b", options.mib)
        result = {
            "three_controllers": run_together(lab, config, shared, 3),
            "first_run": run_together(lab, config, large, 1),
            "second_run": run_together(lab, config, large, 1),
        }
    print(json.dumps(result, indent=2))
    return (
        result["three_controllers"]["share_of_input"] > 1.1 or result["second_run"]["share_of_input"] >= 0.01
    )


if __name__ == "__main__":
    sys.exit(main())
