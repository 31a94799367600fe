"""Requests to the API server, each with a deadline, and what their failures mean to a user.

The official client supplies credentials, TLS and connections. Objects stay plain JSON: its generated
models take a second to import, and their calling conventions change between releases.
"""

import json
import os
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

import yaml

from job_controller.backend import ControllerError, TransientError
from job_controller_kubernetes.settings import KubernetesSettings

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

Object = dict[str, Any]

JOBS = "/apis/batch/v1/namespaces/{namespace}/jobs"
PODS = "/api/v1/namespaces/{namespace}/pods"
EVENTS = "/api/v1/namespaces/{namespace}/events"
SECRETS = "/api/v1/namespaces/{namespace}/secrets"

CONNECT_SECONDS = 10
SILENCE_SECONDS = 30
RBAC_CURE = "Have an administrator apply docker/kubernetes-rbac.yaml there and bind its Role to this account."

# A server that has just started turns everyone away until it has loaded its accounts and roles.
_WARM_UP_SECONDS = 30
_PAGE_SIZE = 500
_CHUNK_BYTES = 256 * 1024

_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_IDLE_CONNECTIONS = 64


class NotFound(ControllerError):
    pass


class AlreadyExists(ControllerError):
    pass


class MissingRight(ControllerError):
    pass


class Expired(TransientError):
    """The server no longer has the history that a watch or a listing wanted to go on from."""


class QuotaExceeded(TransientError):
    pass


def error_for(code: int, status: Object) -> ControllerError:
    """`status` is the Status object that came with the HTTP code."""
    words = str(status.get("message") or f"HTTP {code}").strip().rstrip(".")
    if code == 404:
        no_namespace = status.get("details", {}).get("kind") == "namespaces"
        cure = " Create it, or set the backend's namespace." if no_namespace else ""
        return NotFound(f"Kubernetes says: {words}.{cure}")
    if status.get("reason") == "AlreadyExists":
        return AlreadyExists(f"Kubernetes says: {words}.")
    if code == 410:
        return Expired(f"Kubernetes says: {words}.")
    if code == 403 and ("exceeded quota" in words or "status unknown for quota" in words):
        return QuotaExceeded(f"Waiting for room in the namespace's quota: {words}.")
    if code in (408, 409, 429) or code >= 500:
        return TransientError(f"Kubernetes cannot serve the request just now ({code}): {words}.")
    if code == 401:
        cure = "Log in to the cluster again, or renew the token in the kubeconfig."
    elif code == 403 and " cannot " in words:
        return MissingRight(f"Kubernetes refused the request ({code}): {words}. {RBAC_CURE}")
    else:
        cure = "Change the step's options or the backend's settings to suit."
    return ControllerError(f"Kubernetes refused the request ({code}): {words}. {cure}")


@dataclass(frozen=True)
class Connection:
    server: str
    namespace: str
    pool: "PoolManager"
    headers: Callable[[], dict[str, str]]
    """Asked for each request, because tokens expire."""


class Api:
    """Logs in at the first request. Paths may hold `{namespace}`. Safe to share between threads."""

    def __init__(self, settings: KubernetesSettings) -> None:
        self._settings = settings
        self._connection: Connection | None = None
        self._connection_lock = threading.Lock()
        self._streams: set[BaseHTTPResponse] = set()
        self._closed = False
        self._warm_at = 0.0

    @property
    def namespace(self) -> str:
        return self._connected().namespace

    def get(self, path: str, **query: str) -> Object:
        return self._call("GET", path, None, query)

    def create(self, path: str, body: Object, **query: str) -> Object:
        return self._call("POST", path, body, query)

    def delete(self, path: str) -> None:
        """What is gone already is no error."""
        with suppress(NotFound):
            # Unless told, the API server leaves a Job's pods running.
            self._call("DELETE", path, None, {"propagationPolicy": "Background"})

    def pages(self, path: str, **query: str) -> Iterator[Object]:
        while True:
            page = self.get(path, limit=str(_PAGE_SIZE), **query)
            yield page
            if not (position := page["metadata"].get("continue")):
                return
            query["continue"] = position

    def items(self, path: str, **query: str) -> Iterator[Object]:
        return (item for page in self.pages(path, **query) for item in page["items"])

    def stream(self, path: str, **query: str) -> Iterator[bytes]:
        """The first chunk is empty, and comes as soon as the server has accepted the request."""
        with self._response("GET", path, None, query) as response:
            self._streams.add(response)
            try:
                yield b""
                yield from response.stream(_CHUNK_BYTES)
            finally:
                self._streams.discard(response)

    def close(self) -> None:
        self._closed = True
        for response in list(self._streams):
            # Closing a socket does not wake a thread that reads it.
            with suppress(OSError, ValueError), socket.socket(fileno=os.dup(response.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)
        if connection := self._connection:
            connection.pool.clear()

    def _connected(self) -> Connection:
        with self._connection_lock:
            if self._closed:
                raise TransientError("The controller is closing.")
            if self._connection is None:
                self._connection = connect(self._settings)
            return self._connection

    def _call(self, method: str, path: str, body: Object | None, query: dict[str, str]) -> Object:
        with self._response(method, path, body, query) as response:
            if (answer := _as_object(response.read())) is None:
                raise ControllerError(
                    f"{self._connected().server} does not answer like a Kubernetes API server. "
                    "Check the server in the kubeconfig."
                )
            return answer

    @contextmanager
    def _response(
        self, method: str, path: str, body: Object | None, query: dict[str, str]
    ) -> Iterator["BaseHTTPResponse"]:
        import urllib3

        connection = self._connected()
        headers = {"Content-Type": "application/json", "User-Agent": "job-controller"}
        try:
            response = connection.pool.urlopen(
                method,
                f"{connection.server}{path.format(namespace=connection.namespace)}?{urlencode(query)}",
                body=None if body is None else json.dumps(body, ensure_ascii=False).encode(),
                headers=headers | connection.headers(),
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=SILENCE_SECONDS),
                retries=False,
                redirect=False,
                preload_content=False,
            )
            try:
                if response.status == 401:
                    self._connection = None  # the kubeconfig may hold a new token by the next request
                if response.status >= 300:
                    text = response.read()
                    status = _as_object(text) or {"message": text[:500].decode(errors="replace")}
                    refusal = error_for(response.status, status)
                    if response.status in (401, 403) and time.monotonic() < self._warm_at:
                        raise refusal if isinstance(refusal, TransientError) else TransientError(str(refusal))
                    raise refusal
                yield response
            finally:
                response.close()  # does not touch the connection of an answer that was read to its end
                response.release_conn()
        except urllib3.exceptions.HTTPError as error:
            if not isinstance(error, urllib3.exceptions.ReadTimeoutError):  # a quiet log is no outage
                self._warm_at = time.monotonic() + _WARM_UP_SECONDS
            raise _unreachable(connection.server, error) from error


def _as_object(text: bytes) -> Object | None:
    try:
        value = json.loads(text)
    except ValueError:
        return None
    return value if isinstance(value, dict) else None


def _unreachable(server: str, error: BaseException) -> ControllerError:
    while cause := error.__cause__ or next((a for a in error.args if isinstance(a, BaseException)), None):
        error = cause
    if isinstance(error, ssl.SSLCertVerificationError):
        return ControllerError(
            f"The certificate of the Kubernetes API server {server} is not trusted: {error.verify_message}. "
            "Get a current kubeconfig from the cluster's administrator."
        )
    return TransientError(
        f"Cannot reach the Kubernetes API server {server}: {getattr(error, 'strerror', None) or error}. "
        "Check that the cluster is up and that the kubeconfig names the right one."
    )


def connect(settings: KubernetesSettings) -> Connection:
    """Finds the cluster and the credentials, as kubectl does."""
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
