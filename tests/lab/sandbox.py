"""The cluster's own view of the machine: its account, mounts, host name and processes."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from lab import machine
from lab.lent_python import lend_python
from lab.machine import LabUnavailable
from lab.waiting import wait_until

HOSTNAME = "node1"
USER = "researcher"
# Debian reserves this range and gives it to no account.
UNPRIVILEGED_ID = 65123
PROJECT_GID = 65124
# The machine's own profile would reset PATH.
PROFILE = 'for script in /etc/profile.d/*.sh; do [ ! -r "$script" ] || . "$script"; done; unset script\n'

NAMESPACE_CURE = (
    "It needs mount, PID and user namespaces: a container must be privileged, and Ubuntu 24.04 needs "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`."
)


class Sandbox:
    """A temporary folder and a set of namespaces. Closing it ends every process inside and removes it."""

    def __init__(self, usr: Path | None = None) -> None:
        """`usr` takes the place of the machine's /usr inside."""
        machine.check_labs_are_allowed()
        self.usr = usr or Path("/usr")
        self._by_root = os.getuid() == 0
        self.uid = UNPRIVILEGED_ID if self._by_root else os.getuid()
        self.gid = UNPRIVILEGED_ID if self._by_root else os.getgid()
        # Only root can give the account a second group.
        self.project_gid = PROJECT_GID if self._by_root else None
        # Not under /tmp, because the cluster has a /tmp of its own.
        self.root = Path(tempfile.mkdtemp(prefix="slurm-lab-", dir="/var/tmp")).resolve()
        self.root.chmod(0o755)
        self.home = self.make_folder("home")
        self.logs = self.make_folder("logs")
        self.node_tmp = self.make_folder("node-tmp", mode=0o1777)
        self.workspaces = self.root / "workspaces"
        self.workspaces.mkdir()
        self.environment = {"HOME": str(self.home), "USER": USER, "LOGNAME": USER}
        self._write_etc()
        # An unpacked sg is not setuid, so sandbox.sh mounts the machine's own here.
        self.sg = self.root / "sg"
        if self._by_root:
            self.sg.touch()
        if usr:
            (self.root / "usr").symlink_to(usr)
            self.python = lend_python(self.root / "lent")
        self._holder = subprocess.Popen(
            ["bash", Path(__file__).with_name("sandbox.sh"), "hold", self.root, HOSTNAME]
            + ([] if self._by_root else ["--map-current-user", "--keep-caps"]),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd="/",
            env={"PATH": machine.SYSTEM_PATH},
            # Ctrl-C is for the lab's owner, who still needs the cluster to cancel its jobs.
            start_new_session=True,
        )
        self._init_pid = self._holder.stdout.readline().strip()
        if not self._init_pid:
            reason = self._holder.communicate()[1].strip()
            raise LabUnavailable(f"The lab cannot make its namespaces ({reason}). {NAMESPACE_CURE}")

    def close(self) -> None:
        self._holder.communicate("stop\n")

    def program(self, name: str) -> str:
        """Its full path inside, out of the reach of a test's shims."""
        for folder in ("bin", "sbin"):
            if os.path.lexists(self.usr / folder / name):
                return os.path.join("/usr", folder, name)
        raise LabUnavailable(f"{name} is not in {self.usr}. {machine.INSTALL_CURE}")

    def make_folder(self, name: str, mode: int = 0o755) -> Path:
        folder = self.root / name
        folder.mkdir()
        folder.chmod(mode)
        self.give_to_account(folder)
        return folder

    def write(self, path: Path, text: str, mode: int = 0o644) -> Path:
        path.write_text(text)
        path.chmod(mode)
        self.give_to_account(path)
        return path

    def give_to_account(self, path: Path) -> None:
        os.chown(path, self.uid, self.gid)

    def set_login_shell(self, shell: str) -> None:
        self.write(
            self.root / "etc/passwd",
            f"root:*:0:0::/root:/bin/bash\n{USER}:*:{self.uid}:{self.gid}::{self.home}:{shell}\n"
            "nobody:*:65534:65534::/nonexistent:/bin/false\n",
        )

    def enter(self, argv: Sequence[str | Path]) -> list[str]:
        """The command line that runs `argv` inside, as the account."""
        if self._by_root:
            account = [self.program("setpriv"), f"--reuid={self.uid}", f"--regid={self.gid}"]
            account.append(f"--groups={self.gid},{self.project_gid}")
        else:
            account = ["--user", "--preserve-credentials"]
        namespaces = [f"--target={self._init_pid}", "--mount", "--uts", "--pid"]
        in_home = [self.program("env"), f"--chdir={self.home}"]
        return [machine.program("nsenter"), *namespaces, *account, *in_home, *map(str, argv)]

    def run(self, argv: Sequence[str | Path], **options) -> subprocess.CompletedProcess[str]:
        return machine.run(self.enter(argv), env=self.environment, umask=0o022, **options)

    def administer(self, name: str, *arguments: str | Path) -> None:
        """Runs a program that may change the mounts inside, and only there."""
        rights = [] if self._by_root else ["--user", "--preserve-credentials", "--keep-caps"]
        inside = [machine.program("nsenter"), f"--target={self._init_pid}", "--mount", "--pid", *rights]
        machine.run([*inside, self.program(name), *arguments])

    def _write_etc(self) -> None:
        etc = self.make_folder("etc")
        self.make_folder("etc/pam.d")
        self.set_login_shell("/bin/bash")
        project = f"project:*:{self.project_gid}:{USER}\n" if self.project_gid else ""
        self.write(etc / "group", f"root:*:0:\n{USER}:*:{self.gid}:\n{project}nogroup:*:65534:\n")
        self.write(etc / "hosts", f"127.0.0.1 {HOSTNAME} localhost\n")
        self.write(etc / "profile", PROFILE)
        self.profile_d = self.make_folder("etc/profile.d")


class Daemon:
    """A server that runs in the foreground inside a sandbox, with its output in `log`."""

    def __init__(
        self, sandbox: Sandbox, name: str, arguments: Sequence[str | Path], is_ready: Callable[[], object]
    ) -> None:
        self._sandbox = sandbox
        self._argv = [name if os.path.isabs(name) else sandbox.program(name), *arguments]
        self._name = name = Path(name).name
        self._is_ready = is_ready
        self._pid_file = sandbox.logs / f"{name}.pid"
        self._process: subprocess.Popen[bytes] | None = None
        self.log = sandbox.logs / f"{name}.log"

    def start(self) -> None:
        record_pid = ["/bin/sh", "-c", 'echo $$ >"$0"; exec "$@"', self._pid_file]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                self._sandbox.enter([*record_pid, *self._argv]),
                env=self._sandbox.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                umask=0o022,
                start_new_session=True,
            )
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: self._process.poll() is not None or self._is_ready(), self._name)
            if self._process.poll() is None:
                return
        tail = self.log.read_text(errors="replace")[-2000:]
        raise LabUnavailable(f"{self._name} did not start. Its log ends with:\n{tail}")

    def stop(self) -> None:
        if self._process is not None and self._process.poll() is None:
            self._sandbox.run(["/bin/sh", "-c", f"kill {int(self._pid_file.read_text())}"], check=False)
            self._process.wait(timeout=60)
