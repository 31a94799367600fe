"""The Slurm backend's entry in the config, and the files that ssh needs, from REANA's variables."""

import re
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from job_controller.errors import ControllerError
from job_controller.reana import deployment
from job_controller.reana.variables import Variables

_SYSTEMS_KNOWN_HOSTS = Path("/etc/ssh/ssh_known_hosts")
_TIMEOUTS = ("SLURM_SSH_TIMEOUT", "SLURM_SSH_BANNER_TIMEOUT", "SLURM_SSH_AUTH_TIMEOUT")
# As REANA logs in: the cluster's name is an alias of several hosts, and homes on AFS need the ticket.
_WITH_KERBEROS = ("GSSAPITrustDNS yes", "GSSAPIDelegateCredentials yes")


def slurm_settings(variables: Variables, private: Path, secret_files: Path) -> dict[str, Any]:
    """Writes into the folder `private`, since the account has no home for ssh's files."""
    name = variables.text("SLURM_HOSTNAME", "hpc-batch.cern.ch")
    user = variables.text("SLURM_SSH_USER") or variables.text("CERN_USER", "reana")
    home = variables.text("SLURM_HOME_PATH")
    settings: dict[str, Any] = {
        "type": "slurm",
        "host": f"{user}@{f'[{name}]' if ':' in name else name}:{variables.text('SLURM_CLUSTER_PORT', '22')}",
        "ssh_config": private / "ssh_config",
        "remote_root": home and f"{home}/.job-controller",
        "partition": variables.text("SLURM_PARTITION", "photon" if name.endswith(".cern.ch") else ""),
        "time": variables.text("SLURM_JOB_TIMELIMIT", "60"),
        "link_timeout": max(variables.parsed(each, TypeAdapter(float), 0, "60") for each in _TIMEOUTS),
    }
    ssh_config = ["IgnoreUnknown GSSAPITrustDNS,GSSAPIKeyExchange,GSSAPIServerIdentity"]
    if known_hosts := variables.text("SLURM_SSH_KNOWN_HOSTS"):
        settings["known_hosts"] = _write(private / "known_hosts", f"{known_hosts}\n".encode())
    if key := variables.text("SLURM_SSH_KEY"):
        # ssh refuses a key that others can read, and one whose last line has no end.
        settings["identity_file"] = _write(private / "key", _key(secret_files / key).rstrip() + b"\n")
    elif keytab := variables.text("CERN_KEYTAB"):
        principal = f"{variables.text('CERN_USER', user)}@{deployment.kerberos_realm(variables)}"
        settings["kerberos"] = {"principal": principal, "keytab": secret_files / keytab}
        # With no host key to go by, Kerberos can vouch for the host.
        ssh_config += [*_WITH_KERBEROS, f"GSSAPIKeyExchange {'no' if known_hosts else 'yes'}"]
        if identity := _host_in_kerberos(variables):
            ssh_config.append(f"GSSAPIServerIdentity {identity}")
    _write(private / "ssh_config", "\n".join([*ssh_config, "Include /etc/ssh/ssh_config", ""]).encode())
    return {key: value for key, value in settings.items() if value}


def require_login(settings: dict[str, Any]) -> None:
    if "kerberos" not in settings and "identity_file" not in settings:
        raise ControllerError(
            "There is nothing to log in to the Slurm cluster with. With `reana-client secrets-add`, store a "
            "keytab and set CERN_USER and CERN_KEYTAB, or store an SSH key and set SLURM_SSH_KEY."
        )
    knows_hosts = "known_hosts" in settings or _SYSTEMS_KNOWN_HOSTS.exists()
    if "kerberos" not in settings and not knows_hosts:
        raise ControllerError(
            "The Slurm cluster's host key is not known. Set SLURM_SSH_KNOWN_HOSTS to what "
            "`ssh-keyscan HOST` prints, once you have compared it with the site's fingerprint."
        )


def _host_in_kerberos(variables: Variables) -> str:
    """The NAME of the host's principal host/NAME, where DNS does not lead to it."""
    name = variables.text("SLURM_GSS_HOSTNAME").strip()
    if name and not re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
        raise ControllerError(
            f"SLURM_GSS_HOSTNAME cannot be {name[:100]!r}. Give a host's name alone, like login1.example.org."
        )
    return name


def _key(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise ControllerError(
            f"Cannot read {path}, which SLURM_SSH_KEY names: {error.strerror}. "
            "Store the key with `reana-client secrets-add --file`, and set SLURM_SSH_KEY to the file's name."
        ) from None


def _write(path: Path, content: bytes) -> Path:
    path.touch(0o600)
    path.write_bytes(content)
    return path
