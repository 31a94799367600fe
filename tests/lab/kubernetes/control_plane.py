"""A real etcd, API server, controller manager and scheduler, on loopback."""

import contextlib
import json
from collections.abc import Iterator, Mapping
from pathlib import Path

from lab import machine
from lab.host_daemon import HostDaemon
from lab.kubernetes.admin_api import AdminApi
from lab.kubernetes.credentials import Credentials
from lab.kubernetes.installed import control_plane_program
from lab.kubernetes.kubeconfig import write_kubeconfig


class ControlPlane:
    def __init__(self, folder: Path) -> None:
        self.logs = folder / "logs"
        self.logs.mkdir()
        self.credentials = Credentials(folder / "credentials")
        self.port = machine.free_port()
        self.server = f"https://127.0.0.1:{self.port}"
        self.api = AdminApi(self.server, self.credentials)
        self.kubeconfig = self.write_admin_kubeconfig(folder / "kubeconfig", self.server)

        self._etcd_port = machine.free_port()
        self._etcd_url = f"https://127.0.0.1:{self._etcd_port}"
        self._etcd = self._daemon("etcd", self._etcd_flags(folder / "etcd"))
        self._api_server = self._daemon("kube-apiserver", self._api_server_flags())
        self._scheduler = self._daemon("kube-scheduler", self._client_flags())
        self._controllers = self._daemon("kube-controller-manager", self._controller_flags())

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        try:
            self._etcd.start()
            self._etcd.wait_until(lambda: machine.is_listening(self._etcd_port), "etcd")
            self.start_api_server()
            self._scheduler.start()
            self._controllers.start()
            default_account = "/api/v1/namespaces/default/serviceaccounts/default"
            self._controllers.wait_until(lambda: self.api.find(default_account), "the controllers")
            yield
        finally:
            for daemon in (self._controllers, self._scheduler, self._api_server, self._etcd):
                daemon.stop()

    def write_admin_kubeconfig(self, path: Path, server: str) -> Path:
        authority, token = self.credentials.authority, self.credentials.admin_token
        return write_kubeconfig(path, server=server, authority=authority, token=token)

    def start_api_server(self) -> None:
        self._api_server.start()
        self._api_server.wait_until(self.api.is_ready, "the API server")

    def stop_api_server(self) -> None:
        self._api_server.stop()

    def compact_history(self) -> None:
        # A watch from version N needs N + 1, so two writes put every version seen so far out of reach.
        self._etcdctl("put", "/lab/compaction", "")
        answer = json.loads(self._etcdctl("put", "/lab/compaction", "", "--write-out=json"))
        self._etcdctl("compact", "--physical", str(answer["header"]["revision"]))

    def _etcdctl(self, *arguments: str) -> str:
        files = self.credentials
        login = [f"--cacert={files.authority}", f"--cert={files.certificate}", f"--key={files.key}"]
        etcdctl = [control_plane_program("etcdctl"), f"--endpoints={self._etcd_url}", *login]
        return machine.run([*etcdctl, *arguments], env={}).stdout

    def _daemon(self, name: str, flags: Mapping[str, object]) -> HostDaemon:
        arguments = [f"--{flag}={value}" for flag, value in flags.items()]
        return HostDaemon([control_plane_program(name), *arguments], self.logs / f"{name}.log")

    def _etcd_flags(self, data: Path) -> dict[str, object]:
        peer_url = f"https://127.0.0.1:{machine.free_port()}"
        tls = {
            "cert-file": self.credentials.certificate,
            "key-file": self.credentials.key,
            "trusted-ca-file": self.credentials.authority,
            "client-cert-auth": "true",
        }
        return {
            "data-dir": data,
            "unsafe-no-fsync": "true",
            "listen-client-urls": self._etcd_url,
            "advertise-client-urls": self._etcd_url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            **tls,
            **{f"peer-{flag}": value for flag, value in tls.items()},
        }

    def _api_server_flags(self) -> dict[str, object]:
        files = self.credentials
        return {
            "bind-address": "127.0.0.1",
            "secure-port": self.port,
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",  # the others refuse a loopback address
            "service-cluster-ip-range": "10.96.0.0/24",
            "tls-cert-file": files.certificate,
            "tls-private-key-file": files.key,
            "etcd-servers": self._etcd_url,
            "etcd-cafile": files.authority,
            "etcd-certfile": files.certificate,
            "etcd-keyfile": files.key,
            # The cache needs a newer etcd than conda-forge's, and would hide a compaction from watches.
            "watch-cache": "false",
            "feature-gates": "WatchList=false",
            "authorization-mode": "RBAC",
            "token-auth-file": files.token_file,
            "service-account-issuer": "https://lab.invalid",
            "service-account-key-file": files.service_account_key,
            "service-account-signing-key-file": files.service_account_key,
            "kubelet-certificate-authority": files.authority,
            "kubelet-client-certificate": files.certificate,
            "kubelet-client-key": files.key,
            # The guest's InternalIP exists only inside QEMU.
            "kubelet-preferred-address-types": "Hostname",
        }

    def _client_flags(self) -> dict[str, object]:
        return {
            "kubeconfig": self.kubeconfig,
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 200,
            "kube-api-burst": 400,
        }

    def _controller_flags(self) -> dict[str, object]:
        return self._client_flags() | {
            "root-ca-file": self.credentials.authority,
            "service-account-private-key-file": self.credentials.service_account_key,
            "flex-volume-plugin-dir": self.logs.parent / "volume-plugins",  # it would make one under /usr
            # A node stays Ready with no heartbeats, and through any outage that a test causes.
            "node-monitor-grace-period": "720h",
            "node-monitor-period": "1s",
            "pvclaimbinder-sync-period": "1s",
        }
