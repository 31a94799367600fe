"""A pod's volumes as folders on this machine."""

from dataclasses import dataclass
from pathlib import Path

from lab.kubernetes.admin_api import AdminApi, Object
from lab.kubernetes.stand_in.environment import read_entries
from lab.kubernetes.stand_in.waiting import MustWait


@dataclass(frozen=True)
class Volume:
    path: Path
    read_only: bool = False


@dataclass(frozen=True)
class NodeDisk:
    """As in the guest, only the workspaces are shared: any other hostPath is private to the node."""

    workspaces: Path
    private: Path

    def locate(self, host_path: str) -> Path:
        path = Path(host_path)
        return path if path.is_relative_to(self.workspaces) else self.private / host_path.lstrip("/")


def set_up_volumes(api: AdminApi, pod: Object, disk: NodeDisk, folder: Path) -> dict[str, Volume]:
    """Like a kubelet, ignores a volume that no container mounts."""
    spec = pod["spec"]
    containers = spec.get("initContainers", []) + spec["containers"]
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", [])}
    volumes = {}
    for volume in spec.get("volumes", []):
        name = volume["name"]
        if name not in mounted:
            continue
        try:
            volumes[name] = _set_up(api, pod, volume, disk, folder / name)
        except MustWait as cause:
            message = f'MountVolume.SetUp failed for volume "{name}" : {cause.message}'
            raise MustWait("FailedMount", message) from cause
    return volumes


def _set_up(api: AdminApi, pod: Object, volume: Object, disk: NodeDisk, folder: Path) -> Volume:
    folder.mkdir(parents=True, exist_ok=True)
    match volume:
        case {"hostPath": source}:
            return Volume(_host_path(source, disk))
        case {"persistentVolumeClaim": source}:
            path = _host_path(_claimed_host_path(api, pod, source["claimName"]), disk)
            return Volume(path, source.get("readOnly", False))
        case {"secret": source}:
            return _write_entries(read_entries(api, pod, "secret", source), source, folder)
        case {"configMap": source}:
            return _write_entries(read_entries(api, pod, "configMap", source), source, folder)
        case {"emptyDir": _}:
            return Volume(folder)
        case {"projected": _} if volume["name"].startswith("kube-api-access-"):
            # Pods have no network here, so the service account's token is left out.
            return Volume(folder, read_only=True)
    raise MustWait("FailedMount", "the stand-in node does not support this kind of volume")


def _host_path(source: Object, disk: NodeDisk) -> Path:
    path = disk.locate(source["path"])
    kind = source.get("type", "")
    if kind in ("", "DirectoryOrCreate") and not path.exists():
        path.mkdir(parents=True, exist_ok=True)
    if kind.startswith("Directory") and not path.is_dir():
        raise MustWait("FailedMount", f"hostPath type check failed: {source['path']} is not a directory")
    if kind.startswith("File") and not path.is_file():
        raise MustWait("FailedMount", f"hostPath type check failed: {source['path']} is not a file")
    return path


def _claimed_host_path(api: AdminApi, pod: Object, claim_name: str) -> Object:
    claim = api.find(f"/api/v1/namespaces/{pod['metadata']['namespace']}/persistentvolumeclaims/{claim_name}")
    volume_name = claim and claim["spec"].get("volumeName")
    volume = api.find(f"/api/v1/persistentvolumes/{volume_name}") if volume_name else None
    if not volume or "hostPath" not in volume["spec"]:
        raise MustWait("FailedMount", f'the stand-in node needs "{claim_name}" bound to a hostPath volume')
    return volume["spec"]["hostPath"]


def _write_entries(entries: dict[str, bytes], source: Object, folder: Path) -> Volume:
    for item in source.get("items") or [{"key": key, "path": key} for key in entries]:
        if item["key"] not in entries:
            if source.get("optional"):
                continue
            raise MustWait("FailedMount", f"references non-existent key: {item['key']}")
        file = folder / item["path"]
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)
        file.write_bytes(entries[item["key"]])
        file.chmod(item.get("mode", source["defaultMode"]))
    return Volume(folder, read_only=True)
