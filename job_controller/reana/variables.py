"""The pod's environment, where REANA's settings, the admin's and the user's secrets are all mixed."""

import json
from collections.abc import Mapping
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
