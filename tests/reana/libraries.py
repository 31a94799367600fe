"""Runs the scripts of in_reana/ on REANA's own libraries, each version in its own environment."""

import json
from pathlib import Path

from lab import LabUnavailable, machine

VERSIONS = ("released", "pre-release")


def program(environment, name):
    folder = machine.cache_folder() / environment
    if not (folder / "installed").exists():
        raise LabUnavailable(f"{folder} is not installed. Run tests/lab/install_reana.sh.")
    return folder / "bin" / name


def run_script(version, name, *arguments, **variables):
    """Returns what it prints, as JSON."""
    command = [program(f"reana-{version}", "python"), Path(__file__).with_name("in_reana") / name, *arguments]
    return json.loads(machine.run(command, env=variables, timeout=240).stdout or "null")
