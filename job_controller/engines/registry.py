"""Finds engines through their entry-point group, so that no other module names one."""

from importlib.metadata import EntryPoint

from job_controller.config.yaml_reader import Node, spelled_like
from job_controller.core.registry import installed_in
from job_controller.engines.interface import Loader

GROUP = "job_controller.engines"


def loader_for(workflow_type: Node) -> Loader:
    installed = installed_in(GROUP)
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
