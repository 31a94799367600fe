"""Where and how to log in. `ssh -G` reads the settings, so both transports see the same ones."""

import getpass
import os
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from job_controller.backend import ControllerError
from job_controller_batch.link.children import run_briefly
from job_controller_batch.link.settings import HOST, LinkSettings
from job_controller_batch.link.transport import HostKeyRefused, LinkDown, LoginRefused

_ONLY_OPENSSH = (
    "proxycommand",
    "certificatefile",
    "pkcs11provider",
    "hostkeyalias",
    "controlpath",
    "identityagent",
    "knownhostscommand",
    "bindaddress",
)


@dataclass(frozen=True)
class Target:
    host: str
    """As the user wrote it."""
    config_options: tuple[str, ...]
    """These also hold for jump hosts."""
    own_options: tuple[str, ...] = ()

    @classmethod
    def of(cls, settings: LinkSettings) -> "Target":
        config = ("-F", str(settings.ssh_config.expanduser())) if settings.ssh_config else ()
        files = {"IdentityFile": settings.identity_file, "UserKnownHostsFile": settings.known_hosts}
        own = tuple(f'-o{key}="{path.expanduser()}"' for key, path in files.items() if path)
        kerberos = ("-oGSSAPIAuthentication=yes",) if settings.kerberos else ()
        return cls(settings.host, config, own + kerberos)

    @property
    def name(self) -> str:
        return self._parts["name"] or self._parts["address"]

    @property
    def options(self) -> list[str]:
        """For an ssh command line, before `name`."""
        user = ["-l", self._parts["user"]] if self._parts["user"] else []
        port = ["-p", self._parts["port"]] if self._parts["port"] else []
        return [*self.config_options, *self.own_options, *user, *port]

    def value(self, key: str) -> str:
        """A setting of ssh_config by its name in lower case, or "" if it is not set."""
        first = next(iter(self._resolved.get(key, ())), "")
        return "" if first == "none" else first

    def identity_files(self) -> list[str]:
        return self._existing(self._resolved.get("identityfile", []))

    def known_host_lines(self) -> list[list[str]]:
        """The words of each line in known_hosts that is about this host."""
        listed = [self.value("userknownhostsfile"), self.value("globalknownhostsfile")]
        # ssh -G joins several files with spaces, and does not quote one that holds a space.
        files = self._existing([*listed, *(name for names in listed for name in names.split())])
        found = (_run(["ssh-keygen", "-F", self.host_key_name, "-f", file]).stdout for file in files)
        return [line.split() for text in found for line in text.splitlines() if line and line[0] != "#"]

    @property
    def host_key_name(self) -> str:
        address, port = self.value("hostname"), self.value("port")
        return address if port == "22" else f"[{address}]:{port}"

    def jump_hosts(self) -> list["Target"]:
        """In the order in which they are passed."""
        hops: list[Target] = []
        beyond = self
        while listed := beyond.value("proxyjump"):
            hops[:0] = [Target(hop.removeprefix("ssh://"), self.config_options) for hop in listed.split(",")]
            beyond = hops[0]
            if len(hops) > 10:
                raise ControllerError(f"The ProxyJump settings of {self.host} form a loop. Mend ssh_config.")
        return hops

    def needs_openssh(self) -> bool:
        return any(
            any(map(hop.value, _ONLY_OPENSSH))
            or any(os.path.exists(f"{file}-cert.pub") for file in hop.identity_files())
            or any(words[0] == "@cert-authority" for words in hop.known_host_lines())
            for hop in (*self.jump_hosts(), self)
        )

    def unreachable(self, detail: str) -> LinkDown:
        return LinkDown(
            f"Cannot reach {self.host} ({self.value('hostname')} port {self.value('port')}): {detail}. "
            "Check the network or VPN, and `host` in the config."
        )

    def refused(self, detail: str) -> LoginRefused:
        return LoginRefused(
            f"{self.host} refused the login as {self.value('user')}: {detail}. Check that `{self._command}` "
            "logs in, and name your key in ssh_config. If it asks for a passphrase, a password or a "
            "one-time code, answer once with `job-controller login`."
        )

    def unknown_key(self) -> HostKeyRefused:
        return HostKeyRefused(
            f"The host key of {self.host} is not in known_hosts. "
            f"Run `{self._command}` once, compare the fingerprint with the site's, and accept it. "
            "On a service, give it in the known_hosts setting (under REANA: SLURM_SSH_KNOWN_HOSTS, "
            "HTCONDOR_SSH_KNOWN_HOSTS or C4P_SSH_KNOWN_HOSTS)."
        )

    def changed_key(self) -> HostKeyRefused:
        return HostKeyRefused(
            f"The host key of {self.host} has changed. Ask the site whether it should have. If so, remove "
            f"the old one with `ssh-keygen -R '{self.host_key_name}'` and run `{self._command}` once."
        )

    @property
    def _command(self) -> str:
        return " ".join(["ssh", *self.options, self.name])

    @cached_property
    def _parts(self) -> dict[str, str]:
        match = HOST.fullmatch(self.host)
        if match is None:
            raise ControllerError(f"{self.host!r} is no host. Write it as name, user@name or user@name:port.")
        return match.groupdict("")

    @cached_property
    def _resolved(self) -> dict[str, list[str]]:
        answer = _run(["ssh", "-G", *self.options, self.name])
        if answer.returncode:
            raise ControllerError(f"ssh cannot read its settings: {answer.stderr.strip()}. Check ssh_config.")
        values = defaultdict(list)
        for line in answer.stdout.splitlines():
            key, _, value = line.partition(" ")
            values[key].append(value)
        return dict(values)

    def _existing(self, names: list[str]) -> list[str]:
        tokens = {"d": "~", "h": self.value("hostname"), "r": self.value("user"), "n": self.name, "%": "%"}

        def expand(token: re.Match[str]) -> str:
            return getpass.getuser() if token[1] == "u" else tokens.get(token[1], token[0])

        paths = (os.path.expanduser(re.sub("%(.)", expand, name)) for name in names)
        return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def _run(command: list[str]) -> subprocess.CompletedProcess[str]:
    try:
        return run_briefly(command, 60)
    except FileNotFoundError:
        raise ControllerError(f"{command[0]} is not on this machine. Install the OpenSSH client.") from None
    except subprocess.TimeoutExpired:
        raise LinkDown(f"{command[0]} did not answer. Check the `Match exec` lines of ssh_config.") from None
