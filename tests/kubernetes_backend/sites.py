"""A namespace for each test, in the cluster of the fixture `kubernetes_lab`."""

import json
from pathlib import Path

from conformance.harness import Target
from kubernetes import client
from lab.kubernetes import Cluster
from lab.waiting import wait_until

RBAC = Path(__file__).parents[2] / "docker/kubernetes-rbac.yaml"
TIMEOUT = 180


class Site:
    """The backend gets the shipped Role and no more. `core` and `batch` are the administrator's."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.namespace = cluster.new_namespace()
        self.apply(RBAC.read_text())
        self.kubeconfig = cluster.kubeconfig_for(self.namespace, "job-controller")
        self.workspace = cluster.workspaces / self.namespace
        self.workspace.mkdir()
        self.client = cluster.api_client()
        self.core, self.batch = client.CoreV1Api(self.client), client.BatchV1Api(self.client)

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, *exception: object) -> None:
        self.batch.delete_collection_namespaced_job(self.namespace, propagation_policy="Background")
        self.client.close()

    def target(self) -> Target:
        settings = {"type": "kubernetes", "kubeconfig": str(self.kubeconfig)}
        return Target(settings, self.workspace, image=self.cluster.image)

    def apply(self, yaml_text: str) -> None:
        self.cluster.apply(yaml_text, self.namespace)

    def jobs(self) -> list:
        return self.batch.list_namespaced_job(self.namespace).items

    def pods(self) -> list:
        return self.core.list_namespaced_pod(self.namespace).items

    def secrets(self) -> list:
        return self.core.list_namespaced_secret(self.namespace).items

    def pod_name(self) -> str:
        """Of the only pod, once it has a node."""
        wait_until(lambda: any(pod.spec.node_name for pod in self.pods()), "a pod with a node", TIMEOUT)
        [pod] = self.pods()
        return pod.metadata.name

    def pods_ever_created(self) -> int:
        """By the Job controller's own account."""

        def created() -> list:
            return self.core.list_namespaced_event(
                self.namespace, field_selector="reason=SuccessfulCreate"
            ).items

        wait_until(created, "the Job controller's events", TIMEOUT)
        return sum(event.count for event in created())


def set_quota(site: Site, hard: dict[str, str]) -> None:
    quota = {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "quota"},
        "spec": {"hard": hard},
    }
    site.apply(json.dumps(quota))
    read = site.core.read_namespaced_resource_quota
    wait_until(lambda: read("quota", site.namespace).status.hard == hard, "the quota to count", TIMEOUT)
