"""The life of one pod on the stand-in node."""

import contextlib
import shutil
import signal
import threading
import time
from pathlib import Path

import requests

from lab.kubernetes.admin_api import Object
from lab.kubernetes.stand_in.container_log import ContainerLog
from lab.kubernetes.stand_in.runtime import Runtime
from lab.kubernetes.stand_in.sandbox import Sandbox, timestamp
from lab.kubernetes.stand_in.volumes import Volume, set_up_volumes
from lab.kubernetes.stand_in.waiting import MustWait

RETRY_SECONDS = 1
ENDED = ("Succeeded", "Failed")
DEADLINE_EXCEEDED = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}


class StandInPod:
    """A thread that compares the pod with its containers whenever either changes. Nothing is restarted."""

    def __init__(self, pod: Object, runtime: Runtime, folder: Path, unpaused: threading.Event) -> None:
        self.namespace, self.name, self.uid = (pod["metadata"][key] for key in ("namespace", "name", "uid"))
        self._path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"
        self._init_containers = pod["spec"].get("initContainers", [])
        self._containers = pod["spec"]["containers"]
        self._runtime = runtime
        self._folder = folder
        self._unpaused = unpaused
        self._volumes: dict[str, Volume] | None = None
        self._sandboxes: dict[str, Sandbox] = {}
        self._waiting: dict[str, Object] = {}
        self._warnings: set[str] = set()
        self._started: float | None = None
        self._start_time = ""
        self._failure: Object = {}
        self._removed = False
        self._changed = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"stand-in-pod-{self.name}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._changed.set()

    def remove(self) -> None:
        self._removed = True
        self.wake()
        self._thread.join()

    def log(self, container: str) -> ContainerLog:
        if container in self._sandboxes:
            return self._sandboxes[container].log
        reason = self._waiting_state(container)["reason"]
        raise LookupError(f'container "{container}" in pod "{self.name}" is waiting to start: {reason}')

    def _run(self) -> None:
        try:
            while not self._removed:
                rest: float | None = RETRY_SECONDS
                # The API server may be down, or the pod may have changed since it was read.
                with contextlib.suppress(requests.RequestException):
                    rest = self._reconcile() if self._unpaused.is_set() else None
                self._changed.wait(rest)
                self._changed.clear()
        finally:
            self._stop_containers(grace_seconds=0)
            shutil.rmtree(self._folder, ignore_errors=True)

    def _reconcile(self) -> float | None:
        """Returns the seconds until it is due again, or None if only a change can make it so."""
        pod = self._runtime.api.find(self._path)
        if pod is None or pod["metadata"]["uid"] != self.uid:
            return None
        if "deletionTimestamp" in pod["metadata"]:
            self._finish_deletion(pod)
            return None
        status = pod["status"]
        if status["phase"] in ENDED:
            self._stop_containers(grace_seconds=0)
            return None
        if self._started is None:
            if status["phase"] != "Pending" or status.keys() & {"containerStatuses", "initContainerStatuses"}:
                return None  # a test wrote this status while the node was paused
            self._started, self._start_time = time.monotonic(), timestamp()
        deadline = pod["spec"].get("activeDeadlineSeconds")
        if self._phase() not in ENDED:
            if deadline and self._seconds_active() >= deadline:
                self._failure = DEADLINE_EXCEEDED
            else:
                self._start_containers(pod)
        if self._phase() in ENDED:
            self._stop_containers(pod["spec"]["terminationGracePeriodSeconds"])
        self._report(pod)
        if self._phase() == "Pending":
            return RETRY_SECONDS
        return max(0.1, deadline - self._seconds_active()) if deadline else None

    def _finish_deletion(self, pod: Object) -> None:
        self._stop_containers(pod["metadata"].get("deletionGracePeriodSeconds", 0))
        if pod["status"]["phase"] not in ENDED:
            self._report(pod, ending=True)
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": self.uid}}
        self._runtime.api.request("DELETE", self._path, options)

    def _start_containers(self, pod: Object) -> None:
        if self._volumes is None:
            try:
                self._volumes = set_up_volumes(self._runtime.api, pod, self._runtime.disk, self._folder / "v")
            except MustWait as cause:
                self._warn(cause.reason, cause.message)
                return
        for container in self._init_containers:
            self._start(pod, container, self._volumes)
            if not self._has_initialised(container):
                return
        for container in self._containers:
            self._start(pod, container, self._volumes)

    def _start(self, pod: Object, container: Object, volumes: dict[str, Volume]) -> None:
        name = container["name"]
        if name in self._sandboxes:
            return
        try:
            root = self._folder / "roots" / name
            self._sandboxes[name] = self._runtime.start(pod, container, volumes, root, self.wake)
        except MustWait as cause:
            state = {"reason": cause.reason, "message": cause.message}
            if cause.reason == "ErrImagePull" and self._seconds_active() >= RETRY_SECONDS and self._waiting:
                message = f'Back-off pulling image "{container["image"]}": ErrImagePull: {cause.message}'
                state = {"reason": "ImagePullBackOff", "message": message}
            self._waiting[name] = state
            self._warn("Failed", cause.message)

    def _seconds_active(self) -> float:
        return 0 if self._started is None else time.monotonic() - self._started

    def _stop_containers(self, grace_seconds: float) -> None:
        for sandbox in self._sandboxes.values():
            sandbox.send(signal.SIGTERM)
        end_of_grace = time.monotonic() + grace_seconds
        for sandbox in self._sandboxes.values():
            while sandbox.exit_code is None and time.monotonic() < end_of_grace and not self._removed:
                sandbox.wait(0.1)
            sandbox.send(signal.SIGKILL)
            sandbox.wait()

    def _exit_code(self, container: Object) -> int | None:
        sandbox = self._sandboxes.get(container["name"])
        return sandbox.exit_code if sandbox else None

    def _has_initialised(self, container: Object) -> bool:
        if _is_sidecar(container):
            return container["name"] in self._sandboxes
        return self._exit_code(container) == 0

    def _phase(self) -> str:
        if self._failure or any(self._exit_code(c) for c in self._init_containers if not _is_sidecar(c)):
            return "Failed"
        if any(container["name"] not in self._sandboxes for container in self._containers):
            return "Pending"
        codes = [self._exit_code(container) for container in self._containers]
        if None in codes:
            return "Running"
        return "Failed" if any(codes) else "Succeeded"

    def _waiting_state(self, name: str) -> Object:
        reason = "PodInitializing" if self._init_containers else "ContainerCreating"
        return self._waiting.get(name, {"reason": reason})

    def _container_status(self, container: Object) -> Object:
        name = container["name"]
        sandbox = self._sandboxes.get(name)
        state = sandbox.state if sandbox else {"waiting": self._waiting_state(name)}
        return {
            "name": name,
            "image": container["image"],
            "imageID": "",
            "state": state,
            "lastState": {},
            "ready": "running" in state,
            "started": "running" in state,
            "restartCount": 0,
        }

    def _report(self, pod: Object, *, ending: bool = False) -> None:
        phase = self._phase()
        if ending and phase not in ENDED:
            phase = "Failed"
        status = (
            pod["status"] | self._failure | {"phase": phase, "startTime": self._start_time or timestamp()}
        )
        status["containerStatuses"] = [self._container_status(c) for c in self._containers]
        if self._init_containers:
            status["initContainerStatuses"] = [self._container_status(c) for c in self._init_containers]
        if status != pod["status"]:
            # Carries the version that was read, so it cannot overwrite what a test has patched since.
            self._runtime.api.request("PUT", f"{self._path}/status", pod | {"status": status})

    def _warn(self, reason: str, message: str) -> None:
        if message in self._warnings:
            return
        event = {
            "metadata": {"generateName": f"{self.name}-"},
            "involvedObject": {
                "kind": "Pod",
                "namespace": self.namespace,
                "name": self.name,
                "uid": self.uid,
            },
            "source": {"component": "stand-in-node"},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": timestamp(),
            "lastTimestamp": timestamp(),
        }
        self._runtime.api.request("POST", f"/api/v1/namespaces/{self.namespace}/events", event)
        self._warnings.add(message)


def _is_sidecar(init_container: Object) -> bool:
    return init_container.get("restartPolicy") == "Always"
