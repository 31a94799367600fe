"""A Kerberos realm with MIT's KDC, inside a lab's sandbox."""

import contextlib
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from lab import machine
from lab.sandbox import Daemon, Sandbox

REALM = "LAB.TEST"


class Kdc:
    """`config` is a krb5.conf that never asks DNS. `environment` is for the KDC and for sshd."""

    realm = REALM

    def __init__(self, sandbox: Sandbox) -> None:
        if shutil.which("kinit", path=machine.SYSTEM_PATH) is None:
            raise machine.LabUnavailable("Kerberos is not installed. Run tests/lab/install_reana.sh.")
        self._sandbox = sandbox
        self._folder = folder = sandbox.make_folder(f"kdc-{uuid.uuid4().hex[:8]}")
        port = machine.free_port()
        self.config = sandbox.write(
            folder / "krb5.conf",
            f"[libdefaults]\ndefault_realm = {REALM}\nforwardable = true\ndns_lookup_kdc = false\n"
            "dns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\n"
            'qualify_shortname = ""\n'
            f"[realms]\n{REALM} = {{\nkdc = 127.0.0.1:{port}\n}}\n",
        )
        profile = sandbox.write(
            folder / "kdc.conf",
            f"[realms]\n{REALM} = {{\ndatabase_name = {folder}/principals\nkey_stash_file = {folder}/stash\n"
            f"kdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n}}\n"
            "[logging]\nkdc = STDERR\n",
        )
        self.environment = {
            "KRB5_CONFIG": str(self.config),
            "KRB5_KDC_PROFILE": str(profile),
            "KRB5_KTNAME": str(folder / "host.keytab"),
            "KRB5RCACHETYPE": "none",
        }
        self._daemon = Daemon(sandbox, "krb5kdc", ["-n"], lambda: machine.is_listening(port))

    def start(self) -> None:
        self._sandbox.run(["kdb5_util", "create", "-s", "-P", uuid.uuid4().hex])
        for name in ("host/127.0.0.1", "host/localhost"):
            self.administer("addprinc", "-randkey", name)
            self.administer("ktadd", "-k", self.environment["KRB5_KTNAME"], name)
        self._daemon.start()

    def stop(self) -> None:
        self._daemon.stop()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self._daemon.start()

    def administer(self, *command: str | Path) -> None:
        self._sandbox.run(["kadmin.local", *command])

    def keytab(self, name: str, lifetime: int = 3600) -> Path:
        """Makes the principal anew, so its earlier keytabs stop working. `lifetime` is its tickets'."""
        path = self._folder / f"{uuid.uuid4().hex[:8]}.keytab"
        with contextlib.suppress(machine.CommandFailed):
            self.administer("delprinc", name)
        self.administer("addprinc", "-randkey", "+requires_preauth", "-maxlife", f"{lifetime}s", name)
        self.administer("ktadd", "-k", path, name)
        return path

    def tickets_issued(self) -> int:
        """To keytabs, since the start."""
        lines = self._daemon.log.read_text().splitlines()
        return sum("AS_REQ" in line and "ISSUE" in line for line in lines)
