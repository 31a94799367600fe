"""Chooses the transport."""

from job_controller_slurm.remote.kerberos import Ticket
from job_controller_slurm.remote.openssh import OpenSsh
from job_controller_slurm.remote.target import Target
from job_controller_slurm.remote.transport import LoginRefused, Stream, Transport
from job_controller_slurm.settings import SlurmSettings


class Link:
    def __init__(self, settings: SlurmSettings) -> None:
        self._settings = settings
        self.target = Target.of(settings)
        ticket = Ticket(settings.kerberos, settings.link_timeout) if settings.kerberos else None
        self.openssh = OpenSsh(self.target, settings.link_timeout, ticket)
        self._transport: Transport | None = None
        self.is_quiet = False
        """The last session's login scripts printed nothing."""

    def open_stream(self) -> Stream:
        """Not for two threads at once."""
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

    def close(self) -> None:
        self.openssh.close()
        if self._transport:
            self._transport.close()

    def _choose(self) -> Transport:
        wanted = "openssh" if self._settings.kerberos else self._settings.transport
        if wanted == "openssh" or (wanted == "auto" and self.target.needs_openssh()):
            return self.openssh
        # Imported late: it takes longer than all the rest of a command's start.
        from job_controller_slurm.remote.fabric_transport import FabricTransport

        return FabricTransport(self.target, self._settings.link_timeout)
