"""The pod's environment, where REANA's settings, the admin's and the user's secrets are all mixed."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter

from job_controller.errors import ControllerError

Value = TypeVar("Value")

# Each user has an account of their own on the cluster, and says so through secrets.
_USERS_OWN = ("CERN_", "SLURM_", "HTCONDOR_", "C4P_", "HELMHOLTZ_", "KERBEROS_", "DASK_", "REANA_LOG_")


class Variables:
    """An empty variable counts as unset, since that is how REANA passes on what is not configured."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._asked: set[str] = set()

    @property
    def admins_own(self) -> set[str]:
        """Of the names read so far, those that no secret may have."""
        return {name for name in self._asked if not name.startswith(_USERS_OWN)}

    def text(self, name: str, default: str = "") -> str:
        self._asked.add(name)
        value = self._environment.get(name, "")
        return value.rstrip() if value.strip() else default

    def words(self, name: str) -> list[str]:
        return [word.strip() for word in self.text(name).split(",") if word.strip()]

    def parsed(self, name: str, kind: TypeAdapter[Value], default: Value, example: str) -> Value:
        """From JSON."""
        if self.text(name) in ("", "null"):
            return default
        try:
            return kind.validate_python(json.loads(self.text(name)))
        except ValueError:
            raise ControllerError(f"The variable {name} cannot be read. Write it like {example}.") from None

    def number(self, name: str) -> int | None:
        return self.parsed(name, TypeAdapter(int | None), None, "1000")

    def prefix(self) -> str:
        return self.text("REANA_COMPONENT_PREFIX", "reana")

    def namespace(self) -> str:
        infrastructure = self.text("REANA_INFRASTRUCTURE_KUBERNETES_NAMESPACE", "default")
        return self.text("REANA_RUNTIME_KUBERNETES_NAMESPACE", infrastructure)

    def kerberos_realm(self) -> str:
        return self.text("KERBEROS_REALM", "CERN.CH")

    def shared_volume(self) -> str:
        return self.text("SHARED_VOLUME_PATH", "/var/reana")

    def other_workspace_roots(self) -> dict[str, str]:
        """From a root outside the shared volume, as pods see it, to its path on the nodes."""
        example = '{"/on/the/node": "/in/the/pod"}'
        paths = self.parsed("WORKSPACE_PATHS", TypeAdapter(dict[str, str] | list[str]), [], example)
        pairs = list(paths.items()) if isinstance(paths, dict) else [p.partition(":")[::2] for p in paths]
        if not all(path.startswith("/") for pair in pairs for path in pair):
            raise ControllerError(
                f"WORKSPACE_PATHS must hold pairs of absolute paths. Write it like {example}."
            )
        shared = self.shared_volume()
        return {in_pod: on_node for on_node, in_pod in pairs if not Path(in_pod).is_relative_to(shared)}
