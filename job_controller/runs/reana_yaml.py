"""Reads a reana.yaml and all that it names."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import EntryPoint
from pathlib import Path
from typing import Any

from job_controller.config.file import Config
from job_controller.config.yaml_models import Warn, filled_entries, known_entries, required
from job_controller.config.yaml_reader import Node, parse_yaml, read_yaml, spelled_like
from job_controller.core.registry import installed_in
from job_controller.engines.interface import Loader, SelfResumingWorkflow, Workflow, WorkflowSource
from job_controller.engines.parameters import read_parameters, with_overrides
from job_controller.engines.paths import relative_path
from job_controller.errors import ControllerError
from job_controller.runs.inputs import Inputs, KnownInputs

_ENGINES = "job_controller.engines"
_TOP_KEYS = ("version", "inputs", "workflow", "outputs", "workspace", "tests", "metadata")
_INPUT_KEYS = ("files", "directories", "parameters", "options")
_WORKFLOW_KEYS = ("type", "file", "specification", "resources", "parameters")
_SHARED_KEYS = ("cvmfs", "kerberos", "voms_proxy", "rucio", "cluster_folders", "secrets")


@dataclass(frozen=True, kw_only=True)
class Analysis:
    path: Path
    """Of the reana.yaml, with no links in its folder."""
    workflow: Workflow
    parameters: Mapping[str, Any]
    overrides: Mapping[str, str]
    """The texts of -p, by the parameter's name."""
    inputs: Inputs
    outputs: Sequence[str]

    def check(self, config: Config, forced_backend: str, workspace: Path) -> None:
        if isinstance(self.workflow, SelfResumingWorkflow):
            self.workflow.backends = config, forced_backend
        self.workflow.check(self.parameters, workspace)

    def is_delivered(self, path: str) -> bool:
        """True for what the engine itself puts in the workspace when a run has succeeded."""
        return path not in self.inputs.contents and path.partition("/")[0] == self.workflow.delivery_folder


def resolved(path: Path) -> Path:
    """The reana.yaml at or in this path, with no links in its folder."""
    path = path / "reana.yaml" if os.path.isdir(path) else path
    return Path(os.path.realpath(path.parent), path.name)


def load_analysis(
    path: Path,
    overrides: Sequence[str],
    warn: Warn,
    *,
    options: Sequence[str] = (),
    remembered: Mapping[str, str] = {},
    known_inputs: KnownInputs | None = None,
    root: Node | None = None,
) -> Analysis:
    """`overrides` and `options` are KEY=VALUE texts. `remembered` are an earlier run's overrides.

    `root` stands in for what the file holds.
    """
    path = path / "reana.yaml" if os.path.isdir(path) else path
    root = root or read_yaml(path)
    top = known_entries(root, "a reana.yaml", _TOP_KEYS, warn)
    inputs = filled_entries(top.get("inputs"), "inputs", _INPUT_KEYS, warn)
    if options:
        inputs["options"] = _with_options(inputs.get("options"), options)
    outputs = filled_entries(top.get("outputs"), "outputs", ("files", "directories"), warn)

    def warn_or_refuse(text: str) -> None:
        """An option that was typed just now, and is passed over, would run the wrong steps."""
        if text.startswith("-o "):
            raise ControllerError(text.replace(", so it is ignored", ""))
        warn(text)

    described = required(top, "workflow", root, "the file")
    workflow, parameters = _workflow(described, inputs, path.parent, warn_or_refuse)
    if "parameters" in inputs:
        parameters |= read_parameters(inputs["parameters"], warn)
    known = {*parameters, *workflow.used_parameters}
    overrides = [*(f"{name}={text}" for name, text in remembered.items() if name in known), *overrides]
    typed = (override.partition("=") for override in overrides)
    parameters = with_overrides(parameters, overrides, workflow.used_parameters)
    needed = workflow.input_files(parameters)
    files = Inputs(path.parent, _paths(inputs), warn, needed, workflow.texts(parameters), known_inputs)
    if isinstance(workflow, SelfResumingWorkflow):
        workflow.inputs = files.contents
        files.dates_updates = True
    return Analysis(
        path=resolved(path),
        overrides={spelled_like(name, known) or name: text for name, _, text in typed},
        workflow=workflow,
        parameters=parameters,
        inputs=files,
        outputs=[relative_path(node, "An output") for node in _paths(outputs)],
    )


def _with_options(node: Node | None, options: Sequence[str]) -> Node:
    entries = dict(node.as_mapping("options")) if node else {}
    for option in options:
        key, _, text = option.partition("=")
        if not (key and text):
            raise ControllerError(f"-o {option!r} is not of the form KEY=VALUE. Write it as -o FROM=fit.")
        entries.pop(spelled_like(key, entries) or key, None)
        is_list = text.startswith("[")
        entries[key] = parse_yaml(os.fsencode(text), f"-o {key}") if is_list else Node.of(text, f"-o {key}")
    return Node(entries, node.source, node.line) if node else Node(entries, "-o")


def _paths(section: Mapping[str, Node]) -> list[Node]:
    return [node for key in ("files", "directories") if key in section for node in section[key].as_list(key)]


def _workflow(
    node: Node, inputs: Mapping[str, Node], folder: Path, warn: Warn
) -> tuple[Workflow, dict[str, Any]]:
    """The workflow, and the parameters that its engine has found."""
    entries = filled_entries(node, "workflow", _WORKFLOW_KEYS, warn)
    load = _loader_for(required(entries, "type", node, "workflow"))
    if ("file" in entries) == ("specification" in entries):
        raise node.error("workflow needs either `file` or `specification`. Give exactly one of them.")
    shared = filled_entries(entries.get("resources"), "resources", (*_SHARED_KEYS, "dask"), warn)
    if dask := shared.pop("dask", None):
        warn(f"{dask.place}: Dask is not supported, so no Dask cluster is started. Start one within a step.")
    if "cvmfs" in shared:
        repositories = shared.pop("cvmfs")
        names = [item.as_text("An item of cvmfs") for item in repositories.as_list("cvmfs")]
        shared["cvmfs_mounts"] = Node.of(repr(names), repositories.source, repositories.line)
    options, declared = inputs.get("options"), inputs.get("parameters")
    workflow, parameters = load(
        WorkflowSource(
            entries=entries, folder=folder, options=options, shared=shared, warn=warn, parameters=declared
        )
    )
    if "parameters" in entries and not isinstance(workflow, SelfResumingWorkflow):
        warn(f"{entries['parameters'].place}: This type of workflow ignores that. Use inputs.parameters.")
    return workflow, parameters


def _loader_for(workflow_type: Node) -> Loader:
    """Engines are found through their entry points, so that no other module names one."""
    installed = installed_in(_ENGINES)
    if not installed:
        raise workflow_type.error("No workflow engine is installed. Install job-controller again with pip.")
    name = spelled_like(workflow_type.as_text("type"), installed.names)
    if name is None:
        known = " or ".join(f"`{each}`" for each in sorted(installed.names))
        raise workflow_type.error(
            f"A workflow of type {workflow_type.text!r} cannot be run here. Use {known}."
        )
    try:
        loader: Loader = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise workflow_type.error(_explain(installed[name], error)) from error
    return loader


def _explain(entry: EntryPoint, error: Exception) -> str:
    """A package may keep an engine's libraries in an extra that is named after it."""
    if entry.dist and entry.name in (entry.dist.metadata.get_all("Provides-Extra") or ()):
        return (
            f"{entry.name.capitalize()} workflows need the extra `{entry.name}` ({error}). "
            f"Install it with: pip install '{entry.dist.name}[{entry.name}]'"
        )
    return f"Cannot load the engine {entry.value}: {error}. Reinstall it."
