"""What the workflow's pod asks Kubernetes: whether it is ending, and which of its variables are secrets."""

import base64
import json
import logging
import os
import socket
import threading
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from job_controller.backend import Secrets
from job_controller.core.backoff import Backoff
from job_controller.errors import ControllerError, Forbidden, TransientError
from job_controller.reana.variables import Variables

TIMEOUT = 5
_RETRY, _TRIES = Backoff(0.5, 2), 3

SECRET_FILES = Path("/etc/reana/secrets")

_NO_KUBERNETES = (
    "The step gets no secret variables: without access to Kubernetes they cannot be told from the "
    "controller's own settings. Ask the admin to mount the service account's token."
)

logger = logging.getLogger(__name__)


@contextmanager
def _core_api() -> Iterator[Any]:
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
        with _core_api() as api:
            # Listed, since the backend's role has no right to get a pod.
            query = {"field_selector": f"metadata.name={name}", "_request_timeout": TIMEOUT}
            ask = partial(api.list_namespaced_pod, namespace, **query)
            pods = _RETRY.call(ask, tries=_TRIES, retry_if=lambda _: True).items
    except Exception as error:  # the client raises all kinds
        logger.warning("Cannot tell whether the pod %s is ending: %s", name, error)
        return False
    if not pods:
        return "run-batch" in name  # a pod of REANA's, removed by force. Any other name may be no pod's
    return bool(pods[0].metadata.deletion_timestamp or (sender and sender == pods[0].status.host_ip))


class UserSecrets:
    """Files are mounted; only the user's Secret says which variables are secrets."""

    def __init__(self, variables: Variables) -> None:
        self._variables = variables
        self._name = f"{variables.prefix()}-secretsstore-{variables.text('REANA_USER_ID')}"
        self._namespace = variables.namespace()
        kubeconfig = variables.text("KUBECONFIG")
        self._has_access = bool(variables.text("KUBERNETES_SERVICE_HOST")) or os.path.isfile(kubeconfig)
        self._stored: dict[str, str] | None = None if self._has_access else {}
        self._lock = threading.Lock()

    def __call__(self) -> Secrets:
        """Asks Kubernetes until it has answered once. Until then jobs wait."""
        with self._lock:
            if self._stored is None:
                self._stored = _variables_in(self._read_secret(), self._name)
                for warning in self.warnings():
                    logger.warning("%s", warning)
        _refuse_settings(self._stored, self._variables.admins_own)
        # REANA_USER_ID can itself be overridden. A value that is both here and there is surely the user's.
        env = {name: value for name, value in self._stored.items() if os.environ.get(name) == value}
        return Secrets(env=env, files=_files())

    def warnings(self) -> Sequence[str]:
        """By what is known so far, with no waiting. Raises Forbidden for a secret that hides a setting."""
        if not self._has_access:
            return [_NO_KUBERNETES]
        stored = self._stored or {}
        _refuse_settings(stored, self._variables.admins_own)
        return [
            f"The step does not get the secret {name}, which has another value in the workflow's pod. "
            "If you have just changed it, restart the workflow; otherwise give it another name."
            for name, value in stored.items()
            if os.environ.get(name) != value
        ]

    def _read_secret(self) -> dict[str, Any]:
        # Imported here because it is slow, and needless without access.
        import kubernetes
        import urllib3

        library: Any = kubernetes
        problem = f"Cannot read the user's secrets from {self._namespace}/{self._name}"
        try:
            with _core_api() as api:
                answer = api.read_namespaced_secret(
                    self._name, self._namespace, _preload_content=False, _request_timeout=TIMEOUT
                )
                return dict(json.loads(answer.data))
        except library.client.ApiException as error:
            if error.status == 404:
                return {}
            if error.status in (401, 403):
                raise ControllerError(
                    f"{problem}: {error.reason}. Ask the admin to let the pod's service account get Secrets."
                ) from None
            raise TransientError(f"{problem} just now: Kubernetes answers {error.status}.") from None
        except urllib3.exceptions.HTTPError:
            raise TransientError(f"{problem} just now: the Kubernetes API server is out of reach.") from None
        except (library.config.ConfigException, OSError) as error:
            raise ControllerError(
                f"{problem}: {error} Ask the admin to mount the service account's token."
            ) from None


def _variables_in(secret: dict[str, Any], name: str) -> dict[str, str]:
    annotations = secret.get("metadata", {}).get("annotations", {})
    try:
        kinds = dict(json.loads(annotations.get("secrets_types", "{}")))
    except (ValueError, TypeError):
        raise ControllerError(
            f"The annotation secrets_types of the Secret {name} is no JSON object. Ask the admin to mend it."
        ) from None
    entries = secret.get("data", {}).items()
    return {key: os.fsdecode(base64.b64decode(value)) for key, value in entries if kinds.get(key) == "env"}


def _refuse_settings(secrets: Collection[str], settings: set[str]) -> None:
    if hidden := sorted(settings.intersection(secrets)):
        raise Forbidden(
            f"A secret of yours overrides the admin's setting {', '.join(hidden)}. "
            f"Remove it with `reana-client secrets-delete {' '.join(hidden)}`, and restart the workflow."
        )


def _files() -> dict[str, bytes]:
    """The kubelet's own entries in the folder are folders."""
    try:
        return {path.name: path.read_bytes() for path in SECRET_FILES.glob("*") if path.is_file()}
    except OSError as error:
        raise ControllerError(
            f"Cannot read the secret {error.filename}: {error.strerror}. Ask the admin to check its mount."
        ) from None
