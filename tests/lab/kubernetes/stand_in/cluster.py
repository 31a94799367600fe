"""The real control plane with the stand-in node."""

import contextlib

from lab import machine
from lab.images import DEFAULT_ENV
from lab.kubernetes.image import unpack_root
from lab.kubernetes.installed import control_plane_program
from lab.kubernetes.stand_in.node import StandInNode
from lab.kubernetes.stand_in.runtime import Image, Runtime
from lab.kubernetes.stand_in.volumes import NodeDisk
from lab.kubernetes.throwaway import ThrowawayCluster
from lab.sandbox import NAMESPACE_CURE
from lab.waiting import wait_until


class StandInCluster(ThrowawayCluster):
    has_real_kubelet = False

    def _start_node(self, stack: contextlib.ExitStack) -> None:
        runtime = Runtime(
            api=self._control_plane.api,
            bwrap=control_plane_program("bwrap"),
            image=Image(self.image, unpack_root(self._folder / "image"), DEFAULT_ENV),
            disk=NodeDisk(self.workspaces, private=self._folder / "node-disk"),
        )
        _check_bubblewrap(runtime)
        self.node = StandInNode(runtime, self._control_plane.credentials, self._folder / "pods")
        stack.enter_context(self.node.running())
        wait_until(lambda: self._takes_pods(self.node.name), "the stand-in node to take pods")


def _check_bubblewrap(runtime: Runtime) -> None:
    sandbox = [runtime.bwrap, "--unshare-all", "--unshare-user", "--bind", runtime.image.root, "/"]
    trial = machine.run([*sandbox, "--proc", "/proc", "/bin/true"], check=False)
    if trial.returncode:
        problem = trial.stderr.strip()
        raise machine.LabUnavailable(f"The stand-in node cannot run pods ({problem}). {NAMESPACE_CURE}")
