"""The stand-in node: a Node object, and a watch that hands its pods to their threads."""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path

import requests

from lab.kubernetes.admin_api import Object
from lab.kubernetes.credentials import Credentials
from lab.kubernetes.stand_in.container_log import ContainerLog
from lab.kubernetes.stand_in.log_server import serving_logs
from lab.kubernetes.stand_in.pod import StandInPod
from lab.kubernetes.stand_in.runtime import Runtime
from lab.kubernetes.stand_in.sandbox import timestamp

NAME = "stand-in-node"
CAPACITY = {"cpu": "16", "memory": "32Gi", "ephemeral-storage": "100Gi", "pods": "500"}


class StandInNode:
    name = NAME

    def __init__(self, runtime: Runtime, credentials: Credentials, folder: Path) -> None:
        self._runtime = runtime
        self._credentials = credentials
        self._folder = folder
        self._pods: dict[str, StandInPod] = {}
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._unpaused = threading.Event()
        self._unpaused.set()

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with serving_logs(self._credentials, self._find_log) as port:
            self._runtime.api.request("POST", "/api/v1/nodes", _node_object(port))
            threading.Thread(target=self._follow_pods, name=NAME, daemon=True).start()
            try:
                yield
            finally:
                self._stopped.set()
                self._keep_only(set())

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Starts, stops and reports nothing, so that a test can write pods' statuses itself.

        Afterwards a pod that the test has ended loses its processes and keeps its log. A pod whose
        first status the test wrote is never started.
        """
        self._unpaused.clear()
        try:
            yield
        finally:
            self._unpaused.set()
            for pod in list(self._pods.values()):
                pod.wake()

    def _follow_pods(self) -> None:
        while not self._stopped.wait(0.2):
            with contextlib.suppress(requests.RequestException):  # tests stop the API server
                self._list_and_watch()

    def _list_and_watch(self) -> None:
        api, on_this_node = self._runtime.api, f"spec.nodeName={NAME}"
        listing = api.request("GET", "/api/v1/pods", fieldSelector=on_this_node)
        self._keep_only({pod["metadata"]["uid"] for pod in listing["items"]})
        for pod in listing["items"]:
            self._notice(pod)
        version = listing["metadata"]["resourceVersion"]
        for event in api.watch("/api/v1/pods", fieldSelector=on_this_node, resourceVersion=version):
            if event["type"] == "ERROR":
                return
            if event["type"] == "DELETED":
                self._keep_only(set(self._pods) - {event["object"]["metadata"]["uid"]})
            else:
                self._notice(event["object"])

    def _notice(self, pod: Object) -> None:
        uid = pod["metadata"]["uid"]
        with self._lock:
            if uid in self._pods:
                self._pods[uid].wake()
            elif not self._stopped.is_set():
                self._pods[uid] = StandInPod(pod, self._runtime, self._folder / uid, self._unpaused)

    def _keep_only(self, uids: set[str]) -> None:
        with self._lock:
            for uid in self._pods.keys() - uids:
                self._pods.pop(uid).remove()

    def _find_log(self, namespace: str, name: str, container: str) -> ContainerLog:
        for pod in list(self._pods.values()):
            if (pod.namespace, pod.name) == (namespace, name):
                return pod.log(container)
        raise LookupError(f'pod "{name}" does not exist')


def _node_object(log_port: int) -> Object:
    now = timestamp()
    return {
        "metadata": {"name": NAME, "labels": {"kubernetes.io/hostname": NAME, "kubernetes.io/os": "linux"}},
        "status": {
            "capacity": CAPACITY,
            "allocatable": CAPACITY,
            "addresses": [{"type": "Hostname", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": log_port}},
            "conditions": [
                {"type": "Ready", "status": "True", "lastHeartbeatTime": now, "lastTransitionTime": now}
            ],
        },
    }
