"""What all backends do alike for a step's conda environment."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import replace

from job_controller.core.jobs import CondaEnvironment, JobSpec
from job_controller.errors import ControllerError
from job_controller_agent.files.conda import Activation

ENGINE_CONDA = "engine_conda"
"""An option that only engines set. It is not activated, and is skipped where no cluster's cache holds it."""
ENGINE_PREFIX = "JOB_CONTROLLER_ENGINE_PREFIX"
"""The step's variable with the prefix of that one."""
BUILDS_AT_ONCE = 2
"""Each may take a gigabyte of the login node's memory."""
_LINES_SHOWN = 40


def environments_of(spec: JobSpec) -> dict[str, CondaEnvironment]:
    """By option."""
    return {name: spec.options[name] for name in ("conda", ENGINE_CONDA) if spec.options.get(name)}


def environment_key(environment: CondaEnvironment) -> str:
    """Short, since a prefix must fit into compiled programs."""
    content = environment["files"] or environment["label"]
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:24]


def activated(spec: JobSpec, found: Mapping[str, Activation]) -> JobSpec:
    """`found` is by option. The step's `setup` comes first, so that the environment wins on the PATH."""
    if ENGINE_CONDA in found:
        spec = replace(spec, env={**spec.env, ENGINE_PREFIX: found[ENGINE_CONDA].prefix})
    return replace(spec, command=f"{found['conda'].script}; {spec.command}") if "conda" in found else spec


def building(environment: CondaEnvironment, machine: str, doing: str) -> str:
    return f"Building the conda environment {environment['label']} on {machine}" + (
        f": {doing}." if doing else "."
    )


def build_failure(environment: CondaEnvironment, machine: str, output: str) -> ControllerError:
    lines = [line for line in re.sub(r"\x1b\[[0-9;]*m", "", output).splitlines() if line.strip()]
    words = "".join(f"  {line}\n" for line in lines[-_LINES_SHOWN:])
    return ControllerError(
        f"Cannot build the conda environment {environment['label']} on {machine}:\n{words}"
        "Correct its files, and check that the build can reach its channels."
    )


def no_environment(name: str, machine: str) -> ControllerError:
    return ControllerError(
        f"There is no conda environment {name} on {machine}. "
        "Give its absolute path there, or a YAML file to build it from."
    )
