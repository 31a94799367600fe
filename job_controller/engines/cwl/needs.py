"""A tool's requirements and hints, as what its step asks of a backend."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Unpack

from cwltool.process import Process
from cwltool.utils import HasReqsHints

from job_controller.config.yaml_models import Warn, known_entries
from job_controller.config.yaml_reader import Node
from job_controller.core.jobs import CONFINEMENT, SECOND_MOUNT, Confinement
from job_controller.core.resources import Resources, as_options
from job_controller.engines.cwl.documents import Tool, ToolJob, place_of, processes_in
from job_controller.engines.cwl.script import Script
from job_controller.engines.interface import Needs, Unsupported
from job_controller.engines.needs import option_keys, read_needs, with_shared

_SECONDS_TO_START = 60
"""A backend's time limit also counts the container's start. The step itself keeps to the exact one."""
_NEED_NETWORK = ("mpi", "kerberos", "voms_proxy", "rucio")
_HONOURED = {
    "DockerRequirement",
    "EnvVarRequirement",
    "InitialWorkDirRequirement",
    "InlineJavascriptRequirement",
    "InplaceUpdateRequirement",
    "LoadListingRequirement",
    "MultipleInputFeatureRequirement",
    "NetworkAccess",
    "ResourceRequirement",
    "ScatterFeatureRequirement",
    "SchemaDefRequirement",
    "ShellCommandRequirement",
    "StepInputExpressionRequirement",
    "SubworkflowFeatureRequirement",
    "ToolTimeLimit",
    "WorkReuse",
    "http://commonwl.org/cwltool#CUDARequirement",
}


def ignored_hints(process: Process) -> Iterable[str]:
    """A warning for each kind. Raises Unsupported for a requirement that cwltool alone knows."""
    found: dict[str, str] = {}
    for each in processes_in(process):
        for entry in (*each.requirements, *each.hints):
            name, place = str(entry["class"]), place_of(entry)
            if name in _HONOURED or _is_reanas(entry):
                continue
            if entry in each.requirements:
                raise Unsupported(f"{place}: {name} is not supported. Remove it, or move it to `hints`.")
            if name != "SoftwareRequirement":
                found.setdefault(name, f"{place}: The hint {name} is ignored.")
            elif isinstance(each, Tool) and not each.get_requirement("DockerRequirement")[0]:
                cure = "Name an image, or give the hint `reana` a `conda` or a `setup`."
                found.setdefault(name, f"{place}: The hint {name} installs nothing. {cure}")
    return found.values()


def declared_needs(tool: Process, shared: Mapping[str, Node], warn: Warn) -> Needs:
    """All but the resources, which may be expressions. The innermost of REANA's hints wins."""
    entries: dict[str, Node] = {}
    for hint in tool.hints:
        if _is_reanas(hint):
            node = Node.of({key: value for key, value in hint.items() if key != "class"}, place_of(hint))
            own = known_entries(node, "the hint `reana`", option_keys(node.value), warn)
            entries = with_shared(own, entries)
    needs = read_needs(Node({}, place_of(tool.tool)), _image(tool, warn), with_shared(entries, shared))
    # So that a backend can say beforehand that it confines no tool. Each job then has its own.
    return _confined(needs, is_offline=True, writes_only_workdir=True)


def job_needs(needs: Needs, job: ToolJob, script: Script) -> Needs:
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
    if script.output_mount:
        options[SECOND_MOUNT] = {"folder": os.path.basename(job.outdir), "path": script.output_mount}
    return _confined(
        replace(needs, options={**options, **needs.options}),
        is_offline=not (job.networkaccess or any(map(needs.options.get, _NEED_NETWORK))),
        writes_only_workdir=not script.writes_inputs,
    )


def _confined(needs: Needs, **confinement: Unpack[Confinement]) -> Needs:
    return replace(needs, options={**needs.options, CONFINEMENT: confinement}) if needs.image else needs


def _is_reanas(hint: Mapping[str, Any]) -> bool:
    return "reana" in str(hint["class"]).lower()


def _image(tool: HasReqsHints, warn: Warn) -> str:
    docker, is_required = tool.get_requirement("DockerRequirement")
    if docker is None:
        return ""
    if image := docker.get("dockerPull") or docker.get("dockerImageId"):
        if "dockerPull" not in docker and docker.keys() & {"dockerFile", "dockerLoad", "dockerImport"}:
            warn(f"{place_of(docker)}: No image is built or loaded here, so {image} is used as it is found.")
        return str(image)
    problem = f"{place_of(docker)}: DockerRequirement names no image, and none is built or loaded here."
    if is_required:
        raise Unsupported(f"{problem} Push the image to a registry, and name it in dockerPull.")
    warn(f"{problem} The tool runs with no container.")
    return ""
