"""The entries in the config for REANA's three batch backends, with their logins, from its variables."""

import posixpath
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from job_controller.errors import ControllerError, os_errors_as
from job_controller.reana.variables import Variables

_SYSTEMS_KNOWN_HOSTS = Path("/etc/ssh/ssh_known_hosts")
_TIMEOUTS = ("SSH_TIMEOUT", "SSH_BANNER_TIMEOUT", "SSH_AUTH_TIMEOUT")
# As REANA logs in: the cluster's name is an alias of several hosts, and homes on AFS need the ticket.
_WITH_KERBEROS = ("GSSAPITrustDNS yes", "GSSAPIDelegateCredentials yes")

COMPUTE4PUNCH = "compute4punch"


@dataclass(frozen=True)
class SiteLogin:
    """Writes into the folder `private`, since the account has no home for ssh's files."""

    variables: Variables
    prefix: str
    """Of this site's variables."""
    title: str
    private: Path
    secret_files: Path

    def text(self, name: str, default: str = "") -> str:
        return self.variables.text(f"{self.prefix}_{name}", default)

    def by_key_or_keytab(self, host_name: str) -> dict[str, Any]:
        variables = self.variables
        user = self.text("SSH_USER") or variables.text("CERN_USER", "reana")
        home = self.text("HOME_PATH")
        settings: dict[str, Any] = {"remote_root": home and f"{home}/.job-controller"}
        ssh_config = []
        if key := self.text("SSH_KEY"):
            # ssh refuses a key that others can read, and one whose last line has no end.
            settings["identity_file"] = self._write("key", self._key(key).rstrip() + b"\n")
        elif keytab := variables.text("CERN_KEYTAB"):
            principal = f"{variables.text('CERN_USER', user)}@{variables.kerberos_realm()}"
            settings["kerberos"] = {"principal": principal, "keytab": self.secret_files / keytab}
            # With no host key to go by, Kerberos can vouch for the host.
            vouches = "no" if self.text("SSH_KNOWN_HOSTS") else "yes"
            ssh_config += [*_WITH_KERBEROS, f"GSSAPIKeyExchange {vouches}"]
            if identity := self._host_in_kerberos():
                ssh_config.append(f"GSSAPIServerIdentity {identity}")
        host = f"{user}@{_address(host_name, self.text('CLUSTER_PORT', '22'))}"
        return self._link(host, ssh_config) | settings

    def by_mytoken(self, host_name: str, port: str, mytoken: str, **settings: str) -> dict[str, Any]:
        file = self._write("mytoken", mytoken.encode(errors="replace"))
        given = {key: value for key, value in settings.items() if value}
        return self._link(_address(host_name, port), []) | {"mytoken": {"file": file, **given}}

    def require(self, settings: dict[str, Any]) -> None:
        if not settings.keys() & {"kerberos", "identity_file", "mytoken"}:
            raise ControllerError(
                f"There is nothing to log in to {self.title} with. With `reana-client secrets-add`, store a "
                "keytab and set CERN_USER and CERN_KEYTAB, or store an SSH key and set "
                f"{self.prefix}_SSH_KEY."
            )
        knows_hosts = "known_hosts" in settings or _SYSTEMS_KNOWN_HOSTS.exists()
        if "kerberos" not in settings and not knows_hosts:
            raise ControllerError(
                f"The host key of {self.title} is not known. Set {self.prefix}_SSH_KNOWN_HOSTS to what "
                "`ssh-keyscan HOST` prints, once you have compared it with the site's fingerprint."
            )

    def _link(self, host: str, own_ssh_config: list[str]) -> dict[str, Any]:
        ssh_config = [
            "IgnoreUnknown GSSAPITrustDNS,GSSAPIKeyExchange,GSSAPIServerIdentity",
            *own_ssh_config,
            "Include /etc/ssh/ssh_config",
        ]
        names = (f"{self.prefix}_{each}" for each in _TIMEOUTS)
        known_hosts = self.text("SSH_KNOWN_HOSTS")
        return {
            "host": host,
            "ssh_config": self._write("ssh_config", "\n".join([*ssh_config, ""]).encode()),
            "known_hosts": known_hosts and self._write("known_hosts", f"{known_hosts}\n".encode()),
            "link_timeout": max(self.variables.parsed(name, TypeAdapter(float), 0, "60") for name in names),
        }

    def _host_in_kerberos(self) -> str:
        """The NAME of the host's principal host/NAME, where DNS does not lead to it."""
        name = self.text("GSS_HOSTNAME").strip()
        if name and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
            raise ControllerError(
                f"{self.prefix}_GSS_HOSTNAME cannot be {name[:100]!r}. "
                "Give a host's name alone, like login1.example.org."
            )
        return name

    def _key(self, name: str) -> bytes:
        path, variable = self.secret_files / name, f"{self.prefix}_SSH_KEY"
        cure = f"Store the key with `reana-client secrets-add --file`, and set {variable} to its name."
        with os_errors_as(f"Cannot read {path}, which {variable} names", cure):
            return path.read_bytes()

    def _write(self, name: str, content: bytes) -> Path:
        path = self.private / f"{self.prefix.lower()}_{name}"
        path.touch(0o600)
        path.write_bytes(content)
        return path


def _address(name: str, port: str) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def _slurm(login: SiteLogin) -> dict[str, Any]:
    name = login.text("HOSTNAME", "hpc-batch.cern.ch")
    return login.by_key_or_keytab(name) | {
        "partition": login.text("PARTITION", "photon" if name.endswith(".cern.ch") else ""),
        "time": login.text("JOB_TIMELIMIT", "60"),
    }


def _cerns_pool(login: SiteLogin) -> dict[str, Any]:
    if not (name := login.text("HOSTNAME")):
        raise ControllerError(
            "The backend 'htcondorcern' has no submit host. "
            "Ask the admin to set HTCONDOR_HOSTNAME to a machine where you can run condor_submit."
        )
    return login.by_key_or_keytab(name) | {"shared_disk": "false", "container": "pool", "time": "60"}


def _compute4punch(login: SiteLogin) -> dict[str, Any]:
    if not (mytoken := login.variables.text("HELMHOLTZ_TOP")):
        raise ControllerError(
            f"There is nothing to log in to {login.title} with. "
            "Store a mytoken with `reana-client secrets-add --env HELMHOLTZ_TOP=...`."
        )
    link = login.by_mytoken(
        login.text("LOGIN_NODE", "c4p-login.gridka.de"),
        login.text("LOGIN_NODE_PORT", "22"),
        mytoken,
        service=login.text("LOGIN_SERVICE"),
        upload_command=login.text("MYTOKEN_UPLOAD_COMMAND", "/usr/local/bin/reana_upload_mytoken"),
    )
    folder = login.text("REANA_REL_WORKFLOW_PATH", "reana/workflows")
    requirements = login.text("ADDITIONAL_REQUIREMENTS")
    return link | {
        "remote_root": posixpath.join("~", folder, ".job-controller"),
        "shared_disk": "false",
        "container": "pool",
        "image_attribute": "SINGULARITY_JOB_CONTAINER",
        "options": ["use_oauth_services = helmholtz"],
        "cpus": login.text("CPU_CORES", "8"),
        "memory": login.text("MEMORY_LIMIT", "20000"),
        # As a rule, since a step's own requirements replace these. The backend's would hold beside them.
        "rules": requirements and [{"match": "*", "requirements": requirements}],
    }


# By name in the config: the variables' prefix, a title, and the settings. An empty one means the default.
BATCH_SITES = {
    "slurm": ("SLURM", "the Slurm cluster", _slurm),
    "htcondorcern": ("HTCONDOR", "HTCondor's submit host", _cerns_pool),
    COMPUTE4PUNCH: ("C4P", "Compute4PUNCH", _compute4punch),
}
