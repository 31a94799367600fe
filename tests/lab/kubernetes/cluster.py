"""What tests may ask of any cluster."""

import contextlib
import tempfile
import uuid
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

import yaml
from kubernetes import client, config, dynamic

from lab.kubernetes.image import IMAGE
from lab.kubernetes.kubeconfig import write_kubeconfig
from lab.waiting import wait_until

WORKSPACES_CLAIM = """
apiVersion: v1
kind: PersistentVolume
metadata: {{name: {volume}}}
spec:
  capacity: {{storage: 1Gi}}
  accessModes: [ReadWriteMany]
  hostPath: {{path: {path!r}}}
  claimRef: {{namespace: {namespace}, name: {name}}}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {{name: {name}}}
spec:
  storageClassName: ""
  volumeName: {volume}
  accessModes: [ReadWriteMany]
  resources: {{requests: {{storage: 1Gi}}}}
"""


class Cluster(ABC):
    """Usable inside a `with` block. Pods can mount `workspaces` as a hostPath under the same name."""

    has_real_kubelet: bool
    kubeconfig: Path
    image = IMAGE

    def __init__(self, workspaces: Path) -> None:
        self.workspaces = workspaces.absolute()

    def __enter__(self) -> Self:
        self.workspaces.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-kubernetes-")))
            self._start(stack)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @abstractmethod
    def _start(self, stack: contextlib.ExitStack) -> None:
        """Sets `kubeconfig`, and leaves on the stack whatever must be stopped."""

    def api_client(self) -> client.ApiClient:
        """A new client with the administrator's rights."""
        return config.new_client_from_config(str(self.kubeconfig), persist_config=False)

    def new_namespace(self) -> str:
        name = f"lab-{uuid.uuid4().hex[:10]}"
        with self.api_client() as api_client:
            core = client.CoreV1Api(api_client)
            core.create_namespace(client.V1Namespace(metadata=client.V1ObjectMeta(name=name)))
            wait_until(
                lambda: core.list_namespaced_service_account(name).items, "the default service account"
            )
        return name

    def kubeconfig_for(self, namespace: str, service_account: str) -> Path:
        """A kubeconfig with only the rights of an existing service account, and its namespace."""
        request = {"spec": {"audiences": [], "expirationSeconds": 24 * 3600}}
        with self.api_client() as api_client:
            core, settings = client.CoreV1Api(api_client), api_client.configuration
            granted = core.create_namespaced_service_account_token(service_account, namespace, request)
        return write_kubeconfig(
            self._folder / f"kubeconfig-{uuid.uuid4().hex[:8]}",
            server=self._server_for_accounts(settings.host),
            authority=Path(settings.ssl_ca_cert) if settings.ssl_ca_cert else None,
            token=granted.status.token,
            namespace=namespace,
        )

    def _server_for_accounts(self, server: str) -> str:
        return server

    def apply(self, yaml_text: str, namespace: str) -> None:
        """Creates or updates each document, like `kubectl apply --server-side --namespace`."""
        with self.api_client() as api_client:
            api = dynamic.DynamicClient(api_client, cache_file=str(self._folder / "discovery.json"))
            for document in filter(None, yaml.safe_load_all(yaml_text)):
                resource = api.resources.get(api_version=document["apiVersion"], kind=document["kind"])
                target = document["metadata"].get("namespace", namespace)
                api.server_side_apply(
                    resource, document, namespace=target, field_manager="lab", force_conflicts=True
                )

    def claim_workspaces(self, namespace: str, name: str) -> None:
        """Makes a bound PersistentVolumeClaim whose root is `workspaces`."""
        names = {"namespace": namespace, "name": name, "volume": f"{namespace}-{name}"}
        self.apply(WORKSPACES_CLAIM.format(path=str(self.workspaces), **names), namespace)
        with self.api_client() as api_client:
            read = client.CoreV1Api(api_client).read_namespaced_persistent_volume_claim
            wait_until(lambda: read(name, namespace).status.phase == "Bound", "the claim to be bound")
