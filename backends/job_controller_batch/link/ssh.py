"""The link over SSH. Commands go through one of two transports, and rsync through the system's ssh."""

import shlex
import uuid
from collections.abc import Sequence

from job_controller.set_up import Finding
from job_controller_batch import shell_files
from job_controller_batch.link.kerberos import Ticket
from job_controller_batch.link.link import Link, Route
from job_controller_batch.link.mytoken import Mytoken
from job_controller_batch.link.openssh import OpenSsh
from job_controller_batch.link.settings import LinkSettings
from job_controller_batch.link.target import Target
from job_controller_batch.link.transport import LoginRefused, Stream, Transport

# What a login script could set that rsync's far end heeds.
_FAR_VARIABLES = ("CHECKSUM_LIST", "COMPRESS_LIST", "ICONV", "MAX_ALLOC", "OLD_ARGS", "PROTECT_ARGS")
_WITHOUT_LOGIN_VARIABLES = ("/usr/bin/env", "-uPOSIXLY_CORRECT", *(f"-uRSYNC_{n}" for n in _FAR_VARIABLES))


class SshLink(Link):
    def __init__(self, settings: LinkSettings) -> None:
        self._settings = settings
        self.target = Target.of(settings)
        ticket = Ticket(settings.kerberos, settings.link_timeout) if settings.kerberos else None
        if settings.mytoken:
            self.mytoken = Mytoken(settings.mytoken, self.target, settings.link_timeout)
        self.openssh = OpenSsh(self.target, settings.link_timeout, ticket, self.mytoken)
        self._transport: Transport | None = None

    def open_stream(self) -> Stream:
        if self.openssh.standing_login.is_open():
            return self.openssh.open_stream()
        with self.openssh.standing_login.awaited():
            return self._open_own_stream()

    def _open_own_stream(self) -> Stream:
        self._transport = self._transport or self._choose()
        try:
            return self._transport.open_stream()
        except LoginRefused:
            # Most systems switch GSSAPI on for every host, so only a refusal shows that it is needed.
            may_use_kerberos = self.target.value("gssapiauthentication") == "yes"
            if self._transport is self.openssh or self._settings.transport != "auto" or not may_use_kerberos:
                raise
        self._transport.close()
        self._transport = self.openssh
        return self._transport.open_stream()

    def address(self, folder: str) -> str:
        name = self.target.name
        return f"[{name}]:{folder}/" if ":" in name else f"{name}:{folder}/"

    def route(self, remote_rsync: str, *, trust_quiet: bool) -> Route:
        ssh = self.openssh.client_command()
        program = shlex.join([*_WITHOUT_LOGIN_VARIABLES, remote_rsync])
        options = [f"--rsh={shlex.join(ssh)}", f"--rsync-path={program}"]
        if not (self.is_quiet and trust_quiet):
            # A filter drops what login scripts print. It copies every byte once more, and needs a plain pipe.
            marker = uuid.uuid4().hex
            filtered = ["bash", "--norc", shell_files.path("controller/remote_shell.sh"), marker, *ssh]
            options = [
                f"--rsh={shlex.join(filtered)}",
                f"--rsync-path=echo {marker} && {program}",
                "--blocking-io",
            ]
        return Route(options, self.openssh.environment)

    def prepare_route(self) -> None:
        self.openssh.client_command()

    def user(self) -> str:
        return self.mytoken.account() if self.mytoken else self.target.value("user")

    def findings(self, remark: str) -> Sequence[Finding]:
        way = ", through `job-controller login`" if self.openssh.standing_login.is_open() else ""
        return [
            Finding("host key", "ok", f"That of {self._settings.host} is known."),
            Finding("login", "ok", f"As {self.user()}{way}. {remark}".strip()),
        ]

    def close(self) -> None:
        self.openssh.close()
        if self._transport:
            self._transport.close()

    def _choose(self) -> Transport:
        wanted = "openssh" if self._settings.kerberos or self.mytoken else self._settings.transport
        if wanted == "openssh" or (wanted == "auto" and self.target.needs_openssh()):
            return self.openssh
        # Imported late: it takes longer than all the rest of a command's start.
        from job_controller_batch.link.fabric_transport import FabricTransport

        return FabricTransport(self.target, self._settings.link_timeout)
