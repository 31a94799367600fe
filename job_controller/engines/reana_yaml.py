"""Reads a reana.yaml and all that it names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from job_controller.config.yaml_models import Warn, known_entries, required
from job_controller.config.yaml_reader import Node, read_yaml, spelled_like
from job_controller.engines import serial
from job_controller.engines.inputs import Inputs, relative_path
from job_controller.engines.parameters import read_parameters, with_overrides
from job_controller.engines.steps import Workflow
from job_controller.errors import ControllerError

_TOP_KEYS = ("version", "inputs", "workflow", "outputs", "workspace", "tests", "metadata")
_YADAGE_OPTIONS = ("toplevel", "initdir", "initfiles", "accept_metadir")


@dataclass(frozen=True, kw_only=True)
class Analysis:
    path: Path
    """Of the reana.yaml, with no links in its folder."""
    workflow: Workflow
    parameters: Mapping[str, Any]
    inputs: Inputs
    outputs: Sequence[str]


def load_analysis(path: Path, overrides: Sequence[str], warn: Warn) -> Analysis:
    """`overrides` are KEY=VALUE texts."""
    if os.path.isdir(path):
        path = path / "reana.yaml"
    root = read_yaml(path)
    top = known_entries(root, "a reana.yaml", _TOP_KEYS, warn)
    inputs = _section(top, "inputs", ("files", "directories", "parameters", "options"), warn)
    outputs = _section(top, "outputs", ("files", "directories"), warn)
    workflow, parameters = _workflow(required(top, "workflow", root, "the file"), inputs, path.parent, warn)
    if "parameters" in inputs:
        parameters |= read_parameters(inputs["parameters"], warn)
    return Analysis(
        path=Path(os.path.realpath(path.parent), path.name),
        workflow=workflow,
        parameters=with_overrides(parameters, overrides, workflow.used_parameters),
        inputs=Inputs(path.parent, _paths(inputs), warn),
        outputs=[relative_path(node, "An output") for node in _paths(outputs)],
    )


def _section(entries: Mapping[str, Node], key: str, known: Sequence[str], warn: Warn) -> dict[str, Node]:
    """Without its empty entries."""
    inner = known_entries(entries[key], key, known, warn) if key in entries else {}
    return {name: node for name, node in inner.items() if node.value is not None}


def _paths(section: Mapping[str, Node]) -> list[Node]:
    return [node for key in ("files", "directories") if key in section for node in section[key].as_list(key)]


def _workflow(
    node: Node, inputs: Mapping[str, Node], folder: Path, warn: Warn
) -> tuple[Workflow, dict[str, Any]]:
    """The workflow, and the parameters of its `initfiles`."""
    entries = _section({"workflow": node}, "workflow", ("type", "file", "specification", "resources"), warn)
    type_node = required(entries, "type", node, "workflow")
    kind = spelled_like(type_node.as_text("type"), ["serial", "yadage"])
    if kind is None:
        raise type_node.error(
            f"A workflow of type {type_node.text!r} cannot be run here. Use `serial` or `yadage`. "
            "CWL and Snakemake run through REANA's own engines and `job-controller serve`."
        )
    if ("file" in entries) == ("specification" in entries):
        raise node.error("workflow needs either `file` or `specification`. Give exactly one of them.")
    shared = _section(entries, "resources", ("cvmfs", "kerberos", "voms_proxy", "rucio"), warn)
    if "cvmfs" in shared:
        repositories = shared.pop("cvmfs")
        names = [item.as_text("An item of cvmfs") for item in repositories.as_list("cvmfs")]
        shared["cvmfs_mounts"] = Node.of(repr(names), repositories.source, repositories.line)
    file = entries.get("file")
    if kind == "serial":
        body = read_yaml(folder / file.as_text("file"), file) if file else entries["specification"]
        return serial.SerialWorkflow(
            body, _section(inputs, "options", serial.OPTIONS, warn), shared, warn
        ), {}

    try:
        from job_controller.engines.yadage.workflow import load_yadage
    except ImportError as error:
        raise ControllerError(
            f"{type_node.place}: Yadage workflows need the extra `yadage` ({error}). "
            "Install it with: pip install 'job-controller[yadage]'"
        ) from error
    options = _section(inputs, "options", _YADAGE_OPTIONS, warn)
    parameters: dict[str, Any] = {}
    for initfile in options["initfiles"].as_list("initfiles") if "initfiles" in options else []:
        parameters |= read_parameters(read_yaml(folder / initfile.as_text("An initfile"), initfile), warn)
    return load_yadage(entries, folder, options, shared, warn), parameters
