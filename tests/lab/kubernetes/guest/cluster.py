"""The real control plane with a real node, which QEMU keeps away from this machine's kernel."""

import contextlib
from pathlib import Path

from lab import machine, qemu
from lab.host_daemon import HostDaemon
from lab.kubernetes.credentials import API_ADDRESS_IN_GUEST
from lab.kubernetes.guest.initramfs import API_PORT_IN_GUEST, write_initramfs
from lab.kubernetes.installed import guest_file
from lab.kubernetes.throwaway import ThrowawayCluster

NODE_NAME = "localhost"
BOOT_SECONDS = 900
# REANA's steps ask for 4 GiB by default. QEMU takes only what the guest touches.
MEMORY = "6G"
# 9p shows owners as QEMU sees them. In this user namespace the test's files belong to 1000:0, the pods'
# usual account, and whatever a pod writes belongs to the test. It works alike with and without root.
AS_POD_ACCOUNT = ["unshare", "--user", "--map-user=1000", "--map-group=0"]


class GuestCluster(ThrowawayCluster):
    has_real_kubelet = True

    def _start_node(self, stack: contextlib.ExitStack) -> None:
        kubelet_port = machine.free_port()
        initramfs = write_initramfs(
            self._folder / "guest", self._control_plane, self.workspaces, kubelet_port
        )
        argv = ["nice", "-n", "10", *AS_POD_ACCOUNT, *self._qemu(initramfs, kubelet_port)]
        guest = HostDaemon(argv, self.logs / "guest.log")
        stack.callback(guest.stop)
        guest.start()
        guest.wait_until(lambda: self._takes_pods(NODE_NAME), "the guest to take pods", BOOT_SECONDS)

    def _qemu(self, initramfs: Path, kubelet_port: int) -> list[str | Path]:
        # A command for each connection, because QEMU's plain forward carries only one.
        to_api_server = f"cmd:{machine.program('busybox')} nc 127.0.0.1 {self._control_plane.port}"
        forwards = [
            f"guestfwd=tcp:{API_ADDRESS_IN_GUEST}:{API_PORT_IN_GUEST}-{to_api_server}",
            f"hostfwd=tcp:127.0.0.1:{kubelet_port}-10.0.2.15:{kubelet_port}",
        ]
        shared = qemu.option_value(self.workspaces)
        return [
            *qemu.command(guest_file("kernel"), initramfs, cpus=2, memory=MEMORY, forwards=forwards),
            *("-fsdev", f"local,id=shared,path={shared},security_model=none,multidevs=remap"),
            *("-device", "virtio-9p-pci,fsdev=shared,mount_tag=workspaces"),
        ]
