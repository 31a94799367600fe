"""An HTCondor pool behind sshd. docs/internals/testing.md is the manual."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from lab import machine
from lab.cluster_lab import ClusterLab, with_settings
from lab.htcondor import HTCondor
from lab.machine import LabUnavailable
from lab.sandbox import Daemon

DEBIAN_SUITES = {"23.9": "trixie", "newest": "forky"}
DEFAULT_RELEASE = os.environ.get("JOB_CONTROLLER_TEST_HTCONDOR", "23.9")


class HTCondorLab(ClusterLab):
    """Its node `far` sees neither `scratch`, which holds each `remote_root`, nor the home, nor the images."""

    def __init__(self, *, release: str = DEFAULT_RELEASE, sshd_settings: Mapping[str, str] | None = None):
        super().__init__(sshd_settings=sshd_settings)
        self.release = release

    def backend_config(self, **overrides: Any) -> dict[str, Any]:
        node = "near" if overrides.get("shared_disk") else "far"
        return super().backend_config(**{"requirements": f'LabNode == "{node}"'} | overrides)

    def htcondor_settings(self, settings: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
        return with_settings(self._pool, settings)

    @contextlib.contextmanager
    def oauth_service(self, name: str) -> Iterator[Path]:
        """A credd, and no credmon. Yields the folder in which the account's tokens are to be stored."""
        folder = Path(self.run(["mktemp", "-d", "-p", self.scratch]).stdout.strip())
        settings = {
            "SEC_CREDENTIAL_DIRECTORY_OAUTH": str(folder),
            "TRUST_CREDENTIAL_DIRECTORY": "true",
            "CREDD_OAUTH_MODE": "true",
            "CREDD_ADDRESS_FILE": str(folder / "address"),
            # Where it sends a user who has no token yet. Nothing connects to these.
            "CREDMON_WEB_PREFIX": "https://lab.test",
            f"{name}_CLIENT_ID": "lab",
            f"{name}_CLIENT_SECRET_FILE": str(self._sandbox.write(folder / "secret", "secret", 0o600)),
            f"{name}_RETURN_URL_SUFFIX": "/return",
            f"{name}_AUTHORIZATION_URL": "https://lab.test/authorize",
            f"{name}_TOKEN_URL": "https://lab.test/token",
        }
        credd = Daemon(self._sandbox, "condor_credd", ["-f"], (folder / "address").exists)
        with self.htcondor_settings(settings):
            try:
                credd.start()
                yield folder / self.user
            finally:
                credd.stop()

    def second_schedd(self) -> contextlib.AbstractContextManager[Path]:
        return self._pool.second_schedd()

    def history(self, *attributes: str) -> list[list[str]]:
        """Those attributes of each job that has left the queue since the last reset."""
        return self._pool.history(*attributes)

    def _usr_folder(self) -> Path:
        root = machine.cache_folder() / f"debian-{DEBIAN_SUITES[self.release]}-htcondor"
        if not (root / "installed").exists():
            script = Path(__file__).with_name("install_htcondor.sh")
            raise LabUnavailable(f"HTCondor {self.release} is not installed. Run {script} {self.release}.")
        return root / "usr"

    def _make_batch_system(self) -> HTCondor:
        hidden = (self.scratch, self.home, self.image.parent)
        self._pool = HTCondor(self._sandbox, self._programs.path, self.image, hidden)
        self.far_image = self._pool.far_image
        return self._pool

    def _own_config(self) -> dict[str, Any]:
        return {"type": "htcondor"}
