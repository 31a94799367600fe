"""What the clusters with a control plane of their own have in common."""

import contextlib
from abc import abstractmethod

from lab.kubernetes.cluster import Cluster
from lab.kubernetes.control_plane import ControlPlane
from lab.relay import Relay


class ThrowawayCluster(Cluster):
    """Clients from `kubeconfig_for` go through `relay`, so a test can cut them off and still act itself."""

    def _start(self, stack: contextlib.ExitStack) -> None:
        self._control_plane = ControlPlane(self._folder)
        stack.enter_context(self._control_plane.running())
        self.kubeconfig = self._control_plane.kubeconfig
        self.logs = self._control_plane.logs
        self.relay = stack.enter_context(contextlib.closing(Relay(self._control_plane.port)))
        self._start_node(stack)

    @abstractmethod
    def _start_node(self, stack: contextlib.ExitStack) -> None: ...

    def _server_for_accounts(self, server: str) -> str:
        return f"https://127.0.0.1:{self.relay.port}"

    def _takes_pods(self, node_name: str) -> bool:
        node = self._control_plane.api.find(f"/api/v1/nodes/{node_name}")
        if node is None or node["spec"].get("taints"):
            return False
        return any((c["type"], c["status"]) == ("Ready", "True") for c in node["status"]["conditions"])

    def stop_api_server(self) -> None:
        """Kills it. Pods run on."""
        self._control_plane.stop_api_server()

    def start_api_server(self) -> None:
        self._control_plane.start_api_server()

    def compact_history(self) -> None:
        """From now on, a new watch from any version seen so far answers 410. Open watches go on."""
        self._control_plane.compact_history()
