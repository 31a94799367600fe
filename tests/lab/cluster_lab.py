"""A login node behind sshd, put together from the lab's parts. A subclass adds the batch system."""

import contextlib
import json
import shlex
import shutil
import subprocess
import sys
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, Self

from lab import machine
from lab.images import cached_images
from lab.kdc import Kdc
from lab.machine import LabUnavailable
from lab.programs import Programs
from lab.relay import Relay
from lab.sandbox import HOSTNAME, NAMESPACE_CURE, USER, Sandbox
from lab.sshd import Sshd

REQUIRED_PROGRAMS = ("busybox", "nsenter", "rsync", "ssh")
LOGIN_SCRIPTS = (".bashrc", ".bash_profile", ".profile", ".cshrc", ".tcshrc", ".login", ".ssh/rc")
_LOOPBACK_UP = (
    "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH22x', b'lo', 1))"
)
"""SIOCSIFFLAGS, since the lab has no `ip`."""


class BatchSystem(Protocol):
    environment: Mapping[str, str]
    """What its commands need."""

    def start(self) -> None: ...

    def reset(self) -> None: ...


class ClusterLab(ABC):
    """Runs from entering a `with` block to leaving it."""

    host = "lab"
    node = HOSTNAME
    user = USER

    def __init__(
        self,
        *,
        runtime: str = "apptainer",
        lmod: bool = False,
        sshd_settings: Mapping[str, str] | None = None,
    ) -> None:
        self.runtime = runtime
        self._has_lmod = lmod
        self._initial_sshd_settings = sshd_settings or {}

    @abstractmethod
    def _usr_folder(self) -> Path: ...

    @abstractmethod
    def _make_batch_system(self) -> BatchSystem: ...

    @abstractmethod
    def _own_config(self) -> dict[str, Any]: ...

    def __enter__(self) -> Self:
        if sys.platform != "linux":
            raise LabUnavailable("The lab needs Linux. Run it in a virtual machine.")
        for name in REQUIRED_PROGRAMS:
            machine.program(name)
        self.image, self.sif = cached_images()
        with contextlib.ExitStack() as stack:
            self._sandbox = stack.enter_context(contextlib.closing(Sandbox(self._usr_folder())))
            self._start_cluster()
            self.relay = stack.enter_context(contextlib.closing(Relay(self._sshd.port)))
            self._sshd.write_client_files(self.relay.port)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def backend_config(self, **overrides: Any) -> dict[str, Any]:
        """The settings of a backend for this lab, with a `remote_root` that does not exist yet."""
        return {
            **self._own_config(),
            "host": self.host,
            "ssh_config": str(self.ssh_config),
            "remote_root": str(self.scratch / f"root-{uuid.uuid4().hex[:8]}"),
            "poll_interval": 1,
            "image_map": {"docker.io/library/bash:5": str(self.image)},
        } | overrides

    def write_config(self) -> Path:
        """Writes a whole config file whose one backend, named as its type, is this lab."""
        backend = self.backend_config()
        config = {
            "state_dir": str(self.root / "state"),
            "workspace_roots": [str(self.workspaces)],
            "default_backend": backend["type"],
            "backends": {backend["type"]: backend},
        }
        path = self.root / "config.yaml"
        path.write_text(json.dumps(config, indent=2))
        return path

    def run(
        self,
        command: str | Sequence[str | Path],
        check: bool = True,
        *,
        input: str | None = None,
        timeout: float = 120,
    ) -> subprocess.CompletedProcess[str]:
        """Runs arguments or bash text on the cluster as its account, without SSH."""
        argv = ["/bin/bash", "--norc", "-c", command] if isinstance(command, str) else command
        return self._sandbox.run(argv, check=check, input=input, timeout=timeout)

    def shim(self, program: str, script: str) -> contextlib.AbstractContextManager[Path]:
        """Puts bash text in the place of a program on the cluster. `$REAL` is the real program."""
        return self._programs.shim(program, script)

    def refusing(self, call: str = "unshare") -> contextlib.AbstractContextManager[Path]:
        """Batch jobs get no user namespace by that system call, or no inotify."""
        program = shlex.quote(Path(__file__).with_name("refusing.py").read_text())
        refuse = f'exec /usr/bin/python3 -I -S -c {program} {call} "$REAL" "$@"'
        return self.shim(
            "bash", f'[[ $1 != */slurm_script && $1 != */wrapper ]] || {refuse}\nexec "$REAL" "$@"'
        )

    def offline_nodes(self) -> contextlib.AbstractContextManager[Path]:
        """Batch jobs have a network of their own with only loopback, so they cannot call Slurm either."""
        inside = shlex.quote(
            f'/usr/bin/python3 -Ic "{_LOOPBACK_UP}" && exec setpriv --ambient-caps=-all "$@"'
        )
        alone = f'exec unshare --map-current-user --keep-caps --net sh -c {inside} sh "$REAL" "$@"'
        return self.shim("bash", f'[[ $1 != */slurm_script ]] || {alone}\nexec "$REAL" "$@"')

    def hidden(self, *programs: str) -> contextlib.AbstractContextManager[Path]:
        """Moves programs from the cluster's PATH to the folder that the `with` block gets."""
        return self._programs.hidden(*programs)

    @contextlib.contextmanager
    def login_shell(self, shell: str) -> Iterator[None]:
        self._sandbox.set_login_shell(shell)
        try:
            yield
        finally:
            self._sandbox.set_login_shell("/bin/bash")

    @contextlib.contextmanager
    def small_disk(self, mebibytes: int, kind: str = "tmpfs") -> Iterator[Path]:
        """An empty folder on a disk of that size. Only the cluster sees its content: look with `run`."""
        folder = self._sandbox.make_folder(f"disk-{uuid.uuid4().hex[:8]}")
        self._sandbox.administer("mount", "-t", kind, "-o", f"size={mebibytes}m,mode=1777", "small", folder)
        try:
            yield folder
        finally:
            self._sandbox.administer("umount", "-l", folder)

    def sshd_settings(self, settings: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
        return with_settings(self._sshd, settings)

    @contextlib.contextmanager
    def kerberos(self) -> Iterator[Kdc]:
        """A realm, and an sshd that takes its tickets and no keys."""
        kdc, before = Kdc(self._sandbox), self._sandbox.environment
        self._sandbox.environment = before | kdc.environment
        only_tickets = {
            "PubkeyAuthentication": "no",
            "GSSAPIAuthentication": "yes",
            "GSSAPIKeyExchange": "yes",
            "GSSAPIStrictAcceptorCheck": "no",
        }
        try:
            kdc.start()
            with self.sshd_settings(only_tickets):
                yield kdc
        finally:
            kdc.stop()
            self._sandbox.environment = before

    def logins(self) -> int:
        """The authentications that sshd has accepted since the last reset."""
        return self._sshd.logins()

    def reset(self) -> None:
        """Leaves an empty queue, an idle node, no faults, no login scripts, and all counts at zero."""
        self._programs.remove_shims()
        for name in LOGIN_SCRIPTS:
            (self.home / name).unlink(missing_ok=True)
        self._reset_profile()
        for unpacked in self.node_tmp.glob("job-controller-images.*"):
            shutil.rmtree(unpacked)
        self.relay.clear_faults()
        self._batch_system.reset()
        self.relay.reset_counts()
        self._sshd.forget_logins()

    def _start_cluster(self) -> None:
        sandbox = self._sandbox
        self.uid, self.gid = sandbox.uid, sandbox.gid
        self.root, self.home, self.logs = sandbox.root, sandbox.home, sandbox.logs
        self.workspaces, self.node_tmp = sandbox.workspaces, sandbox.node_tmp
        self.python, self.checkout = sandbox.python, sandbox.root / "lent/checkout"
        self.scratch = sandbox.make_folder("scratch")
        self.profile_d, self.project_gid = sandbox.profile_d, sandbox.project_gid
        self.modulefiles = sandbox.make_folder("modulefiles")
        self._reset_profile()
        self._allow_loopback_registries()

        self._programs = Programs(sandbox, self.runtime)
        self._batch_system = self._make_batch_system()
        session_environment = {"PATH": self._programs.path, **self._batch_system.environment}
        sandbox.environment |= session_environment
        self._check_containers()
        self._batch_system.start()

        self._sshd = Sshd(sandbox, session_environment)
        self._sshd.apply(self._initial_sshd_settings)
        self.ssh_config = self._sshd.client_config
        self.key, self.known_hosts = self._sshd.key, self._sshd.known_hosts

    def _reset_profile(self) -> None:
        for script in self.profile_d.iterdir():
            script.unlink()
        if self._has_lmod:
            start = f"export MODULEPATH={self.modulefiles}\n. /usr/share/lmod/lmod/init/bash\n"
            self._sandbox.write(self.profile_d / "site-modules.sh", start)

    def _allow_loopback_registries(self) -> None:
        # Without this, `apptainer pull` insists on HTTPS when it asks for an image's digest.
        self._sandbox.make_folder("home/.config")
        folder = self._sandbox.make_folder("home/.config/containers")
        self._sandbox.write(
            folder / "registries.conf", '[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n'
        )

    def _check_containers(self) -> None:
        if self.run(["test", "-r", self.sif], check=False).returncode:
            raise LabUnavailable(
                f"The cluster's account cannot read {self.sif}. "
                "Set JOB_CONTROLLER_LAB_CACHE to a folder outside /tmp that everyone can read."
            )
        trial = self.run([self.runtime, "exec", "--contain", self.image, "true"], check=False)
        if trial.returncode:
            raise LabUnavailable(f"{self.runtime} fails here ({trial.stderr.strip()}). {NAMESPACE_CURE}")


@contextlib.contextmanager
def with_settings(server: Any, settings: Mapping[str, str]) -> Iterator[None]:
    before = server.settings
    try:
        server.apply(before | dict(settings))
        yield
    finally:
        server.apply(before)
