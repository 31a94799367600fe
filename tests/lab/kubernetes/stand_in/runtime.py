"""Turns a container's spec into a running sandbox, or says why it must wait."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab.kubernetes.admin_api import AdminApi, Object
from lab.kubernetes.stand_in.environment import declared_variables, expand
from lab.kubernetes.stand_in.image_names import full_image_name
from lab.kubernetes.stand_in.sandbox import Launch, Sandbox
from lab.kubernetes.stand_in.volumes import NodeDisk, Volume
from lab.kubernetes.stand_in.waiting import MustWait


@dataclass(frozen=True)
class Image:
    name: str
    root: Path
    variables: dict[str, str]


@dataclass(frozen=True)
class Runtime:
    api: AdminApi
    bwrap: Path
    image: Image
    disk: NodeDisk

    def start(
        self,
        pod: Object,
        container: Object,
        volumes: dict[str, Volume],
        root: Path,
        on_exit: Callable[[], None],
    ) -> Sandbox:
        self._check_image(container)
        launch = self._launch(pod, container, volumes)
        shutil.copytree(self.image.root, root, symlinks=True)
        return Sandbox(self.bwrap, root, launch, on_exit)

    def _check_image(self, container: Object) -> None:
        reference, policy = container["image"], container["imagePullPolicy"]
        try:
            name = full_image_name(reference)
        except ValueError as error:
            message = f'Failed to apply default image tag "{reference}": couldn\'t parse image name: {error}'
            raise MustWait("InvalidImageName", message) from error
        if name != self.image.name and policy == "Never":
            message = f'Container image "{reference}" is not present with pull policy of Never'
            raise MustWait("ErrImageNeverPull", message)
        if name != self.image.name or policy == "Always":
            message = f'failed to pull and unpack image "{name}": the stand-in node has no registry'
            raise MustWait("ErrImagePull", message)

    def _launch(self, pod: Object, container: Object, volumes: dict[str, Volume]) -> Launch:
        security = pod["spec"].get("securityContext", {}) | container.get("securityContext", {})
        uid = security.get("runAsUser", 0)
        if security.get("runAsNonRoot") and uid == 0:
            message = "container has runAsNonRoot and image will run as root"
            raise MustWait("CreateContainerConfigError", message)
        declared = declared_variables(self.api, pod, container)
        words = container.get("command", []) + container.get("args", [])
        hostname = pod["metadata"]["name"][:63]
        defaults = {"HOSTNAME": hostname, "HOME": "/" if uid else "/root"}
        return Launch(
            command=[expand(word, declared) for word in words] or ["bash"],
            variables=defaults | self.image.variables | declared,
            working_dir=container.get("workingDir", "/"),
            mounts={
                m["mountPath"]: _mounted(volumes[m["name"]], m) for m in container.get("volumeMounts", [])
            },
            uid=uid,
            gid=security.get("runAsGroup", 0),
            hostname=hostname,
        )


def _mounted(volume: Volume, mount: Object) -> Volume:
    path = volume.path / mount.get("subPath", "")
    if not path.exists():
        path.mkdir(parents=True, exist_ok=True)
    return Volume(path, volume.read_only or mount.get("readOnly", False))
