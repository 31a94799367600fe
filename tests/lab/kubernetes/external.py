"""A cluster that someone else runs, such as kind."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

import urllib3
from kubernetes import client, config

from lab.kubernetes.cluster import Cluster
from lab.kubernetes.image import IMAGE
from lab.machine import LabUnavailable

KUBECONFIG_VARIABLE = "JOB_CONTROLLER_TEST_KUBECONFIG"
WORKSPACES_VARIABLE = "JOB_CONTROLLER_TEST_WORKSPACES"
IMAGE_VARIABLE = "JOB_CONTROLLER_TEST_IMAGE"


class ExternalCluster(Cluster):
    """On leaving, deletes the namespaces and volumes that it made."""

    has_real_kubelet = True

    def __init__(self, kubeconfig: Path, workspaces: Path, image: str = IMAGE) -> None:
        super().__init__(workspaces)
        self.kubeconfig = kubeconfig.absolute()
        self.image = image

    @classmethod
    def from_environment(cls) -> Self:
        """Never falls back on KUBECONFIG or ~/.kube/config, which may name a cluster in real use."""
        return cls(
            _required_path(KUBECONFIG_VARIABLE, "an administrator's kubeconfig for a cluster you can spare"),
            _required_path(WORKSPACES_VARIABLE, "a folder that every node has under the same path"),
            os.environ.get(IMAGE_VARIABLE) or IMAGE,
        )

    def _start(self, stack: contextlib.ExitStack) -> None:
        try:
            self._core = client.CoreV1Api(stack.enter_context(self.api_client()))
            self._core.list_namespace(limit=1, _request_timeout=20)
        except (config.ConfigException, client.ApiException, urllib3.exceptions.HTTPError) as error:
            raise LabUnavailable(
                f"The cluster of {self.kubeconfig} cannot be used. Check {KUBECONFIG_VARIABLE}.\n{error}"
            ) from error

    def new_namespace(self) -> str:
        name = super().new_namespace()
        self._delete_on_leaving(self._core.delete_namespace, name)
        return name

    def claim_workspaces(self, namespace: str, name: str) -> None:
        self._delete_on_leaving(self._core.delete_persistent_volume, f"{namespace}-{name}")
        super().claim_workspaces(namespace, name)

    def _delete_on_leaving(self, delete: Callable[[str], object], name: str) -> None:
        @self._cleanup.callback
        def delete_unless_gone() -> None:
            try:
                delete(name)
            except client.ApiException as error:
                if error.status != 404:
                    raise


def _required_path(variable: str, meaning: str) -> Path:
    value = os.environ.get(variable)
    if not value or not Path(value).exists():
        problem = f"{value} does not exist. " if value else ""
        raise LabUnavailable(f"{problem}Set {variable} to {meaning}.")
    return Path(value)
