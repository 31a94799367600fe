"""The keys that say how the login node is reached."""

import re
import socket
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, field_validator, model_validator

from job_controller.backend import Section

HOST = re.compile(
    r"(?:(?P<user>\w[\w.@\\-]*)@)?(?:\[(?P<address>[0-9A-Fa-f:.]+)\]|(?P<name>\w[\w.-]*))(?::(?P<port>\d{1,5}))?"
)
_ONLY_FOR_SSH = ("host", "ssh_config", "identity_file", "known_hosts", "kerberos", "mytoken")


class KerberosSettings(Section):
    principal: str = Field(pattern=r"^\w\S*$", description="name@REALM.")
    keytab: Path = Field(description="The file with the principal's key.")
    config: Path | None = Field(None, description="A krb5.conf. Default: the system's.")


class MytokenSettings(Section):
    file: Path = Field(description="Holds the mytoken, as a JWT.")
    service: str | None = Field(None, description="The login node's motley_cue. Default: https://HOST.")
    upload_command: str | None = Field(
        None, description="A program on the login node that reads the mytoken before each submission."
    )

    @field_validator("service")
    @classmethod
    def _encrypted(cls, url: str | None) -> str | None:
        if url and not re.fullmatch(r"https://[!-~]+", url):
            raise ValueError("write it like https://login.example.org:8443, since tokens need HTTPS")
        return url


class LinkSettings(Section):
    host: str = Field("", description="A name, user@name:port, or an alias in ssh_config. Required for SSH.")
    ssh_config: Path | None = Field(None, description="Default: the files that ssh reads.")
    identity_file: Path | None = Field(None, description="A private key, tried before those in ssh_config.")
    known_hosts: Path | None = Field(None, description="Used in place of ssh_config's UserKnownHostsFile.")
    transport: Literal["auto", "paramiko", "openssh", "local"] = Field(
        "auto", description="What carries commands. `local` is for running on the cluster itself."
    )
    kerberos: KerberosSettings | None = Field(None, description="Log in with a ticket from a keytab.")
    mytoken: MytokenSettings | None = Field(None, description="Log in with an OIDC token, as Compute4PUNCH.")
    setup: str = Field("", description="Bash that runs first on the login and compute nodes: module load.")
    link_timeout: float = Field(60, ge=1, description="Seconds of silence after which the link is dropped.")
    command_timeout: float = Field(120, ge=1, description="Seconds that one command on the cluster may take.")

    @property
    def machine(self) -> str:
        """The login node's name, for messages."""
        return self.host or socket.gethostname()

    @model_validator(mode="after")
    def _suits_the_transport(self) -> Self:
        if self.transport == "local":
            if given := [name for name in _ONLY_FOR_SSH if getattr(self, name)]:
                raise ValueError(f"`transport: local` uses no SSH, so leave out {', '.join(given)}")
        elif not self.host:
            raise ValueError("give `host`, or set `transport: local` if this machine is on the cluster")
        if self.kerberos and self.transport == "paramiko":
            raise ValueError("paramiko has no Kerberos, so set transport to auto or openssh")
        if self.mytoken and (self.kerberos or self.transport == "paramiko" or "@" in self.host):
            raise ValueError(
                "`mytoken` finds the account and logs in with OpenSSH, so leave out `kerberos`, "
                "`transport: paramiko` and the user in `host`"
            )
        return self

    @field_validator("host")
    @classmethod
    def _host(cls, value: str) -> str:
        match = HOST.fullmatch(value)
        if value and not (match and 0 < int(match["port"] or 22) < 65536):
            raise ValueError("write it as name, user@name or user@name:port")
        return value
