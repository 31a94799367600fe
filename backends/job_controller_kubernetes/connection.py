"""Finds the cluster and the credentials, as kubectl does."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from job_controller.backend import ControllerError
from job_controller_kubernetes.settings import KubernetesSettings

if TYPE_CHECKING:
    from urllib3 import PoolManager

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_IDLE_CONNECTIONS = 64


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str
    pool: "PoolManager"
    headers: Callable[[], dict[str, str]]
    """Asked for each request, because tokens expire."""


def connect(settings: KubernetesSettings) -> Connection:
    # Imported here because it is slow, and most commands only read the settings.
    import kubernetes

    # The client has types only in its newest releases.
    library: Any = kubernetes
    configuration = library.client.Configuration()
    configuration.connection_pool_maxsize = _IDLE_CONNECTIONS
    own_namespace = _load_credentials(library.config, settings, configuration)
    return Connection(
        server=configuration.host.rstrip("/"),
        namespace=settings.namespace or own_namespace or "default",
        pool=library.client.ApiClient(configuration).rest_client.pool_manager,
        headers=lambda: {a["key"]: a["value"] for a in configuration.auth_settings().values() if a["value"]},
    )


def _load_credentials(loaders: Any, settings: KubernetesSettings, configuration: Any) -> str | None:
    """Returns the namespace that goes with them."""
    # The client's own default is fixed when it is imported.
    usual = (os.environ.get("KUBECONFIG") or "~/.kube/config").split(os.pathsep)
    candidates = list(map(os.path.expanduser, [str(settings.kubeconfig)] if settings.kubeconfig else usual))
    if found := [path for path in candidates if os.path.exists(path)]:
        return _load_kubeconfig(loaders.kube_config, os.pathsep.join(found), settings.context, configuration)
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not (settings.kubeconfig or settings.context):
        return _load_service_account(loaders, configuration)
    raise ControllerError(
        f"There is no kubeconfig at {' or '.join(candidates)}. Set the backend's kubeconfig to the file "
        "that kubectl uses for the cluster, or leave it out and set KUBECONFIG."
    )


def _load_kubeconfig(loaders: Any, paths: str, context: str | None, configuration: Any) -> str | None:
    try:
        merged = loaders.KubeConfigMerger(paths).config
        loader = loaders.KubeConfigLoader(merged, active_context=context, config_base_path=None)
        loader.load_and_set(configuration)
        namespace: str | None = loader.current_context["context"].get("namespace")
    except Exception as error:  # a malformed file raises all kinds from inside the client
        # The parser's own message would quote a line, which may hold a token.
        problem = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else str(error).rstrip(".")
        raise ControllerError(
            f"Cannot use the kubeconfig {paths}: {problem}. "
            "Check the file and the backend's context with `kubectl config get-contexts`."
        ) from None
    return namespace


def _load_service_account(loaders: Any, configuration: Any) -> str:
    try:
        loaders.load_incluster_config(configuration)
        return _OWN_NAMESPACE.read_text().strip()
    except (loaders.ConfigException, OSError) as error:
        raise ControllerError(
            f"There is no kubeconfig, and this pod's service account cannot be used ({error}). "
            "Set automountServiceAccountToken in the pod, or the backend's kubeconfig."
        ) from error
