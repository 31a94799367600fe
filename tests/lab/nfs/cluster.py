"""Boots the guest, and runs commands on its machines. docs/internals/testing.md is the manual."""

import contextlib
import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any, Self

import fabric
import paramiko

from lab import machine, qemu
from lab.host_daemon import HostDaemon
from lab.images import cached_images
from lab.sshd import make_key
from lab.waiting import wait_until

INSTALL = Path(__file__).with_name("install.sh")
BOOT_SECONDS = 900
# As in files/etc/hosts.
SERVER_ADDRESS = "10.0.2.15"
LOGIN_ADDRESS = "10.0.2.16"


class NfsLab:
    """Runs from entering a `with` block to leaving it. It keeps its files in `root`, an empty folder."""

    host = "nfs-lab"
    user = "researcher"
    nodes = ("node1", "node2")
    home = PurePosixPath("/home/researcher")
    scratch = PurePosixPath("/scratch/researcher")
    image = PurePosixPath("/scratch/images/rootfs")
    sif = PurePosixPath("/scratch/images/image.sif")
    mpi_image = PurePosixPath("/opt/mpi")

    def __init__(self, root: Path) -> None:
        self.root = root
        self.workspaces = root / "workspaces"
        self.console = root / "console.log"
        self.key = root / "id_ed25519"
        self.known_hosts = root / "known_hosts"
        self.ssh_config = root / "ssh_config"

    def __enter__(self) -> Self:
        self.workspaces.mkdir()
        self._login_port, self._server_port = machine.free_port(), machine.free_port()
        guest = HostDaemon(self._qemu(self._write_initramfs()), self.console)
        with contextlib.ExitStack() as stack:
            stack.callback(guest.stop)
            guest.start()
            guest.wait_until(self._is_up, "the NFS guest to boot", BOOT_SECONDS)
            self._server = stack.enter_context(self._connection_to_server())
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def backend_config(self, **overrides: Any) -> dict[str, Any]:
        """The settings of a Slurm backend for this lab, with a `remote_root` that does not exist yet."""
        return {
            "type": "slurm",
            "host": self.host,
            "ssh_config": str(self.ssh_config),
            "remote_root": str(self.scratch / f"root-{uuid.uuid4().hex[:8]}"),
            "poll_interval": 5,
            "image_map": {"docker.io/library/bash:5": str(self.image)},
        } | overrides

    def run(
        self, text: str, check: bool = True, *, on: str = "login", user: str = user
    ) -> subprocess.CompletedProcess[str]:
        """Runs bash text on the login node, or on a compute node."""
        return self.administer(shlex.join(["bash", "/lab/run-on.sh", on, user, text]), check)

    def administer(self, text: str, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Runs bash text on the server as root, who is also Slurm's administrator."""
        result = self._server.run(text, hide=True, warn=True, in_stream=False, timeout=300)
        if check and result.exited:
            raise machine.CommandFailed(result.exited, text, result.stdout, result.stderr)
        return subprocess.CompletedProcess(text, result.exited, result.stdout, result.stderr)

    def remote_shell(self, on: str) -> str:
        """A command line that runs its one further argument as bash text there, as `ssh HOST` would."""
        ssh = shlex.join(
            ["ssh", "-F", str(self.ssh_config), "-p", str(self._server_port), f"root@{self.host}"]
        )
        return shlex.join(["bash", "-c", f'exec {ssh} bash /lab/run-on.sh {on} {self.user} "${{1@Q}}"', "on"])

    def accounted_jobs(self, *fields: str) -> list[dict[str, str]]:
        """These fields of sacct, for every job since the boot."""
        options = f"--allusers --allocations --noheader --parsable2 --format={','.join(fields)}"
        lines = self.administer(f"sacct --starttime=now-7days {options}").stdout.splitlines()
        return [dict(zip(fields, line.split("|"), strict=True)) for line in lines]

    @contextlib.contextmanager
    def reaching(self, port: int) -> Iterator[None]:
        """Meanwhile, that port on the login node's loopback leads to the same one on this machine's."""
        forward = f"127.0.0.1:{port}:127.0.0.1:{port}"
        ssh = [machine.program("ssh"), "-F", self.ssh_config, "-N", "-R", forward, self.host]
        tunnel = HostDaemon(ssh, self.root / "tunnel.log")
        tunnel.start()
        try:
            tunnel.wait_until(lambda: self.run(f"ss -Hltn sport = {port}").stdout, "the tunnel to open")
            yield
        finally:
            tunnel.stop()

    def reset(self) -> None:
        """Leaves an empty queue."""
        cancel = "jobs=$(squeue --noheader --format=%F); [[ ! $jobs ]] || { scancel $jobs; false; }"
        wait_until(lambda: self.administer(cancel, check=False).returncode == 0, "an empty queue", 300)

    def _is_up(self) -> bool:
        return b"The cluster is up." in self.console.read_bytes()

    def _write_initramfs(self) -> Path:
        tree = self.root / "tree"
        files = shutil.copytree(Path(__file__).with_name("files"), tree / "lab")
        (files / "init").rename(tree / "init")
        image, sif = cached_images()
        shutil.copytree(image, files / "images" / self.image.name, symlinks=True)
        shutil.copy(sif, files / "images" / self.sif.name)
        (files / "authorized_keys").write_text(make_key(self.key) + "\n")
        # Whatever the umask of the checkout was, the guest's accounts must read these files.
        machine.run(["chmod", "-R", "u+rwX,go=u-w", tree])
        self._write_client_files(make_key(files / "host_key"))
        return qemu.write_initramfs(self.root / "initramfs", _installed("system.cpio"), tree)

    def _write_client_files(self, host_key: str) -> None:
        ports = (self._login_port, self._server_port)
        self.known_hosts.write_text("".join(f"[127.0.0.1]:{port} {host_key}\n" for port in ports))
        self.ssh_config.write_text(
            f"Host {self.host}\n"
            "    HostName 127.0.0.1\n"
            f"    Port {self._login_port}\n"
            f"    User {self.user}\n"
            f"    IdentityFile {self.key}\n"
            "    IdentitiesOnly yes\n"
            f"    UserKnownHostsFile {self.known_hosts}\n"
        )

    def _qemu(self, initramfs: Path) -> list[str | Path]:
        forwards = [
            f"hostfwd=tcp:127.0.0.1:{self._login_port}-{LOGIN_ADDRESS}:22",
            f"hostfwd=tcp:127.0.0.1:{self._server_port}-{SERVER_ADDRESS}:22",
        ]
        # With each program always at the same addresses, QEMU translates its code only once.
        guest = qemu.command(
            _installed("kernel"),
            initramfs,
            cpus=1,
            memory="3G",
            forwards=forwards,
            kernel_options="norandmaps",
        )
        # A snapshot takes the guest's writes, and goes with QEMU's process.
        disk = f"file={qemu.option_value(_installed('disk'))},format=raw,if=virtio,snapshot=on"
        return [*guest, "-drive", disk]

    def _connection_to_server(self) -> fabric.Connection:
        connection = fabric.Connection(
            "127.0.0.1",
            "root",
            self._server_port,
            fabric.Config(ssh_config=paramiko.SSHConfig(), lazy=True),
            connect_kwargs={
                "pkey": paramiko.Ed25519Key(filename=self.key),
                "allow_agent": False,
                "look_for_keys": False,
                "banner_timeout": 120,
            },
        )
        connection.client.load_host_keys(str(self.known_hosts))
        return connection


def _installed(name: str) -> Path:
    folder = machine.cache_folder() / "nfs-guest"
    if not (folder / "installed").exists():
        raise machine.LabUnavailable(f"The NFS guest is not installed in {folder}. Run {INSTALL}.")
    return folder / name
