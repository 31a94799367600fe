"""The guest's only disk: the installed system, followed by one cluster's own files."""

import shutil
from pathlib import Path

from lab import qemu
from lab.kubernetes.control_plane import ControlPlane
from lab.kubernetes.credentials import API_ADDRESS_IN_GUEST
from lab.kubernetes.image import write_named_archive
from lab.kubernetes.installed import guest_file

API_PORT_IN_GUEST = 6443


def write_initramfs(folder: Path, control_plane: ControlPlane, workspaces: Path, kubelet_port: int) -> Path:
    tree = folder / "tree"
    files = shutil.copytree(Path(__file__).with_name("files"), tree / "lab")
    (files / "init").rename(tree / "init").chmod(0o755)
    credentials = control_plane.credentials
    for file in (credentials.authority, credentials.certificate, credentials.key):
        shutil.copy(file, files)
    server = f"https://{API_ADDRESS_IN_GUEST}:{API_PORT_IN_GUEST}"
    control_plane.write_admin_kubeconfig(files / "kubeconfig", server)
    (files / "workspaces").write_text(str(workspaces))
    (files / "kubelet-port").write_text(str(kubelet_port))
    write_named_archive(files / "image.tar")
    write_named_archive(files / "pause.tar", "lab.invalid/pause:1", ["/bin/sleep", "inf"])
    return qemu.write_initramfs(folder / "initramfs", guest_file("system.cpio"), tree)
