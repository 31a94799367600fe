"""The config file."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny

from job_controller.backend import BackendSettings
from job_controller.errors import ControllerError
from job_controller.registry import backend_class

REANA_NAMES = {"slurmcern": "slurm", "kubernetes": "kubernetes"}


def _default_state_dir() -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser() / "job-controller"


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    state_dir: Path = Field(default_factory=_default_state_dir)
    workspace_roots: list[Path] = [Path("/var/reana")]
    default_backend: str | None = None
    backends: dict[str, SerializeAsAny[BackendSettings]] = {}
    max_waiting_jobs: int = Field(100_000, ge=1)

    def backend_name(self, requested: str) -> str:
        """The configured backend that a request for this name reaches."""
        if requested in self.backends:
            return requested
        default = self.default_backend or next(iter(self.backends), "")
        if not requested and default:
            return default
        fitting = [name for name, entry in self.backends.items() if entry.type == REANA_NAMES.get(requested)]
        if fitting:
            return default if default in fitting else fitting[0]
        known = ", ".join(self.backends) or "none"
        raise ControllerError(f"There is no backend {requested!r} in the config. Configured: {known}.")


def parse_config(data: Mapping[str, Any]) -> Config:
    backends = {
        name: backend_class(entry["type"]).settings_type.model_validate(entry)
        for name, entry in data.get("backends", {}).items()
    }
    return Config.model_validate({**data, "backends": backends})


def load_config(path: Path) -> Config:
    return parse_config(yaml.safe_load(path.read_bytes()))
