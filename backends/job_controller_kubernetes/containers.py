"""Pieces of a container's spec: its texts, and the folders that it gets from the node and from claims."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath

from job_controller.backend import JobSpec
from job_controller_kubernetes.api import Object
from job_controller_kubernetes.settings import KubernetesSettings

WORKSPACE_VOLUME = "workspace"
# The node mounts EOS and CVMFS on demand, after the container has started.
_FOLLOW_HOST = {"mountPropagation": "HostToContainer"}


@dataclass(frozen=True)
class Mount:
    volume: str
    source: Object
    path: str
    options: Object = field(default_factory=dict)

    def in_pod(self) -> Object:
        return {"name": self.volume, **self.source}

    def in_container(self) -> Object:
        return {"name": self.volume, "mountPath": self.path, **self.options}


def verbatim(text: str) -> str:
    """In commands, arguments and variables, the kubelet expands `$(NAME)` and turns `$$` into `$`."""
    return text.replace("$", "$$")


@cache
def script(name: str) -> str:
    """A file of scripts/, ready for a container's command. Its comments would only swell each Job."""
    lines = (files("job_controller_kubernetes") / "scripts" / name).read_text().splitlines()
    return verbatim("".join(f"{line}\n" for line in lines if line and not line.lstrip().startswith("#")))


def workspace_mount(workspace: str, settings: KubernetesSettings) -> Mount:
    path = PurePosixPath(workspace)
    holding = [volume for volume in settings.workspace_volumes if path.is_relative_to(volume.path)]
    on_node = path
    if volume := max(holding, key=lambda volume: len(volume.path), default=None):
        within = path.relative_to(volume.path)
        if volume.host_path is None:
            claim = {"persistentVolumeClaim": {"claimName": volume.claim}}
            return Mount(WORKSPACE_VOLUME, claim, workspace, {"subPath": str(within)} if within.parts else {})
        on_node = volume.host_path / within
    # With no type, a node that lacks the folder would make an empty one.
    return Mount(WORKSPACE_VOLUME, {"hostPath": {"path": str(on_node), "type": "Directory"}}, workspace)


def second_mounts(spec: JobSpec, workspace: Mount) -> list[Mount]:
    if not spec.second_mount:
        return []
    folder, path = spec.second_mount
    within = PurePosixPath(workspace.options.get("subPath", ""), folder)
    return [Mount(workspace.volume, workspace.source, path, {"subPath": str(within)})]


def site_mounts(cvmfs_repositories: Sequence[str], settings: KubernetesSettings) -> list[Mount]:
    mounts = [
        Mount(
            f"host-{number}",
            {"hostPath": {"path": mount.host_path}},
            mount.mount_path or mount.host_path,
            {"readOnly": mount.read_only},
        )
        for number, mount in enumerate(settings.host_mounts)
    ]
    if settings.eos:
        mounts.append(Mount("eos", {"hostPath": {"path": "/var/eos"}}, "/eos", _FOLLOW_HOST))
    cvmfs = {"persistentVolumeClaim": {"claimName": settings.cvmfs_claim, "readOnly": True}}
    shared = {"readOnly": True, **_FOLLOW_HOST}
    mounts += (Mount("cvmfs", cvmfs, f"/cvmfs/{n}", {"subPath": n, **shared}) for n in cvmfs_repositories)
    return mounts
