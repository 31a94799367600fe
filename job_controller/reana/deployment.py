"""What REANA's variables say about the deployment as a whole."""

from pathlib import PurePosixPath

from pydantic import TypeAdapter

from job_controller.errors import ControllerError
from job_controller.reana.variables import Variables


def prefix(variables: Variables) -> str:
    return variables.text("REANA_COMPONENT_PREFIX", "reana")


def namespace(variables: Variables) -> str:
    infrastructure = variables.text("REANA_INFRASTRUCTURE_KUBERNETES_NAMESPACE", "default")
    return variables.text("REANA_RUNTIME_KUBERNETES_NAMESPACE", infrastructure)


def kerberos_realm(variables: Variables) -> str:
    return variables.text("KERBEROS_REALM", "CERN.CH")


def shared_volume(variables: Variables) -> str:
    return variables.text("SHARED_VOLUME_PATH", "/var/reana")


def other_workspace_roots(variables: Variables) -> dict[str, str]:
    """From a root outside the shared volume, as pods see it, to its path on the nodes."""
    example = '{"/on/the/node": "/in/the/pod"}'
    paths = variables.parsed("WORKSPACE_PATHS", TypeAdapter(dict[str, str] | list[str]), [], example)
    pairs = list(paths.items()) if isinstance(paths, dict) else [path.partition(":")[::2] for path in paths]
    if not all(path.startswith("/") for pair in pairs for path in pair):
        raise ControllerError(f"WORKSPACE_PATHS must hold pairs of absolute paths. Write it like {example}.")
    shared = shared_volume(variables)
    return {in_pod: on_node for on_node, in_pod in pairs if not PurePosixPath(in_pod).is_relative_to(shared)}
