"""The login node's SSH server, and the files that a client needs to reach it."""

import os
from collections.abc import Mapping
from pathlib import Path

from lab import machine
from lab.sandbox import USER, Daemon, Sandbox


def make_key(path: Path) -> str:
    """Writes a private key, and returns the public one."""
    machine.run([machine.program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path])
    return path.with_suffix(".pub").read_text().strip()


class Sshd:
    def __init__(self, sandbox: Sandbox, session_environment: Mapping[str, str]) -> None:
        self._sandbox = sandbox
        self.port = machine.free_port()
        self.settings: dict[str, str] = {}

        client = sandbox.root / "client"
        client.mkdir(mode=0o700)
        self.key = client / "id_ed25519"
        self.known_hosts = client / "known_hosts"
        self.client_config = client / "ssh_config"

        server = sandbox.make_folder("sshd")
        host_key = server / "host_key"
        self._public_host_key = make_key(host_key)
        sandbox.give_to_account(host_key)
        self._config = server / "sshd_config"
        self._defaults = {
            "ListenAddress": f"127.0.0.1:{self.port}",
            "HostKey": host_key,
            "AuthorizedKeysFile": sandbox.write(server / "authorized_keys", make_key(self.key) + "\n"),
            "PidFile": "none",
            "UsePAM": "no",
            # The post-quantum default costs each login a tenth of a second.
            "KexAlgorithms": "curve25519-sha256,curve25519-sha256@libssh.org",
            "StrictModes": "no",
            "PasswordAuthentication": "no",
            "KbdInteractiveAuthentication": "no",
            "Subsystem": "sftp internal-sftp",
            "SetEnv": " ".join(f'"{name}={value}"' for name, value in session_environment.items()),
        }
        self._daemon = Daemon(
            sandbox, "sshd", ["-D", "-e", "-f", self._config], lambda: machine.is_listening(self.port)
        )

    def apply(self, settings: Mapping[str, str]) -> None:
        """Starts the server, or restarts it. Open connections live on with the settings they had."""
        self._daemon.stop()
        self.settings = dict(settings)
        lines = [f"{key} {value}\n" for key, value in (self._defaults | self.settings).items()]
        self._sandbox.write(self._config, "".join(lines))
        self._daemon.start()

    def logins(self) -> int:
        return sum(line.startswith(b"Accepted ") for line in self._daemon.log.read_bytes().splitlines())

    def forget_logins(self) -> None:
        os.truncate(self._daemon.log, 0)

    def write_client_files(self, relay_port: int) -> None:
        self.known_hosts.write_text(
            "".join(f"[127.0.0.1]:{port} {self._public_host_key}\n" for port in (relay_port, self.port))
        )
        self.client_config.write_text(
            self._alias("lab", relay_port)
            + self._alias("lab-direct", self.port)
            + self._alias("lab-via-jump", self.port)
            + "    ProxyJump lab\n"
        )

    def _alias(self, name: str, port: int) -> str:
        return (
            f"Host {name}\n"
            "    HostName 127.0.0.1\n"
            f"    Port {port}\n"
            f"    User {USER}\n"
            f"    IdentityFile {self.key}\n"
            "    IdentitiesOnly yes\n"
            f"    UserKnownHostsFile {self.known_hosts}\n"
        )
