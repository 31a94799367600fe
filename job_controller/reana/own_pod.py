"""The workflow's own pod: its access to Kubernetes, and whether it is ending."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from job_controller.core.backoff import Backoff

TIMEOUT = 5
_RETRY, _TRIES = Backoff(0.5, 2), 3

logger = logging.getLogger(__name__)


@contextmanager
def core_api() -> Iterator[Any]:
    # Imported here because it is slow. It has types only in its newest releases.
    import kubernetes

    library: Any = kubernetes
    credentials = library.client.Configuration()
    if os.path.isfile(kubeconfig := os.environ.get("KUBECONFIG", "")):
        library.config.load_kube_config(kubeconfig, None, credentials, persist_config=False)
    else:
        library.config.load_incluster_config(credentials)
    credentials.retries = False
    with library.client.ApiClient(credentials) as client:
        yield library.client.CoreV1Api(client)


def is_ending(namespace: str, sender: str | None) -> bool:
    """True if this pod is being deleted, or if its node asks, as it does before an eviction."""
    name = os.environ.get("HOSTNAME") or socket.gethostname()
    try:
        with core_api() as api:
            # Listed, since the backend's role has no right to get a pod.
            query = {"field_selector": f"metadata.name={name}", "_request_timeout": TIMEOUT}
            pods = _RETRY.call(
                lambda: api.list_namespaced_pod(namespace, **query).items,
                tries=_TRIES,
                retry_if=lambda _: True,
            )
    except Exception as error:  # the client raises all kinds
        logger.warning("Cannot tell whether the pod %s is ending: %s", name, error)
        return False
    if not pods:
        return "run-batch" in name  # a pod of REANA's, removed by force. Any other name may be no pod's
    return bool(pods[0].metadata.deletion_timestamp or (sender and sender == pods[0].status.host_ip))
