"""A tool's requirements and hints, as what its step asks of a backend."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cwltool.process import Process
from cwltool.utils import HasReqsHints

from job_controller.config.yaml_models import Warn, known_entries
from job_controller.config.yaml_reader import Node
from job_controller.core.jobs import SECOND_MOUNT
from job_controller.core.resources import Resources, as_options
from job_controller.engines.cwl.documents import ToolJob, place_of
from job_controller.engines.interface import Needs, Unsupported
from job_controller.engines.needs import option_keys, read_needs, with_shared

_SECONDS_TO_START = 60
"""A backend's time limit also counts the container's start. The step itself keeps to the exact one."""


def declared_needs(tool: Process, shared: Mapping[str, Node], warn: Warn) -> Needs:
    """All but the resources, which may be expressions. The innermost of REANA's hints wins."""
    entries: dict[str, Node] = {}
    for hint in tool.hints:
        if "reana" in str(hint["class"]).lower():
            node = Node.of({key: value for key, value in hint.items() if key != "class"}, place_of(hint))
            own = known_entries(node, "the hint `reana`", option_keys(node.value), warn)
            entries = with_shared(own, entries)
    return read_needs(Node({}, place_of(tool.tool)), _image(tool, warn), with_shared(entries, shared))


def job_needs(needs: Needs, job: ToolJob, output_mount: str) -> Needs:
    """What a tool does not ask for is left to the backend. CWL's default of 256 MiB kills most tools."""
    asked: Any = job.get_requirement("ResourceRequirement")[0] or {}

    def amount(stem: str, name: str) -> float:
        return job.builder.resources[name] if asked.get(f"{stem}Min") or asked.get(f"{stem}Max") else 0

    resources = Resources(
        cpus=amount("cores", "cores"),
        memory_mib=amount("ram", "ram"),
        disk_mib=amount("tmpdir", "tmpdirSize") + amount("outdir", "outdirSize"),
        seconds=job.timelimit + _SECONDS_TO_START if job.timelimit else 0,
        gpus=int(job.builder.resources.get("cudaDeviceCount", 0)),
    )
    options = as_options(resources)
    if output_mount:
        options[SECOND_MOUNT] = {"folder": os.path.basename(job.outdir), "path": output_mount}
    return replace(needs, options={**options, **needs.options})


def _image(tool: HasReqsHints, warn: Warn) -> str:
    docker, is_required = tool.get_requirement("DockerRequirement")
    if docker is None:
        return ""
    if image := docker.get("dockerPull") or docker.get("dockerImageId"):
        return str(image)
    problem = f"{place_of(docker)}: DockerRequirement names no image, and none is built or loaded here."
    if is_required:
        raise Unsupported(f"{problem} Push the image to a registry, and name it in dockerPull.")
    warn(f"{problem} The tool runs with no container.")
    return ""
