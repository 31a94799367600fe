"""The config file."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, SerializeAsAny

from job_controller.backend import BackendSettings
from job_controller.config.yaml_models import build, known_entries
from job_controller.config.yaml_reader import Node, read_yaml, spelled_like, suggestion
from job_controller.core import registry
from job_controller.errors import ControllerError, errors_at
from job_controller.spellings.fields import REANA_NAMES


def default_state_dir() -> Path:
    base = os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state")
    return Path(base).absolute() / "job-controller"


class Config(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    state_dir: Path = Field(
        default_factory=default_state_dir,
        description="For journals and logs. Default: job-controller in the XDG state folder.",
    )
    workspace_roots: list[Path] = Field([Path("/var/reana")], description="serve refuses other workspaces.")
    default_backend: str | None = Field(None, description="Default: the first one.")
    backends: dict[str, SerializeAsAny[BackendSettings]] = Field({}, description="By a name of your choice.")
    max_waiting_jobs: int = Field(100_000, ge=1, description="The most jobs that wait or run at once.")
    keep_jobs_days: float | None = Field(
        30, ge=1, description="serve removes a job and its log this long after its end. `null` keeps all."
    )

    def backend_name(self, requested: str) -> str:
        """The configured backend that a request for this name reaches."""
        if name := spelled_like(requested, self.backends):
            return name
        default = self.default_backend or next(iter(self.backends), "")
        if not requested and default:
            return default
        wanted_type = REANA_NAMES.get(requested.strip().lower())
        fitting = [name for name, entry in self.backends.items() if entry.type == wanted_type]
        if fitting:
            return default if default in fitting else fitting[0]
        known = ", ".join(self.backends) or "none"
        raise ControllerError(
            f"There is no backend {requested!r} in the config. Configured: {known}. "
            "Name one of those, or add it under `backends`."
        )


def parse_config(data: Mapping[str, Any]) -> Config:
    """Relative paths resolve from the current folder."""
    return _config(Node.of(data, "The config"), Path())


def load_config(path: Path) -> Config:
    path = Path(os.path.expanduser(path))
    return _config(read_yaml(path), path.parent)


def default_config_path() -> Path:
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or "~/.config").expanduser()
    return folder / "job-controller" / "config.yaml"


def find_config(path: Path | None) -> Config | None:
    """None if no file is named and there is none in the usual place."""
    if path is None and not default_config_path().exists():
        return None
    return load_config(path or default_config_path())


def _config(node: Node, folder: Path) -> Config:
    entries = known_entries(node, "the config", Config.model_fields)
    backends = entries["backends"].as_mapping("backends") if "backends" in entries else {}
    settings = {name: Node(_backend(name, entry, folder), entry.source) for name, entry in backends.items()}
    entries["backends"] = replace(node, value=settings)
    config = build(Config, replace(node, value=entries), "the config", folder)
    if not config.default_backend:
        return config
    with errors_at(f"{entries['default_backend'].place}: default_backend"):
        return config.model_copy(update={"default_backend": config.backend_name(config.default_backend)})


def _backend(name: str, node: Node, folder: Path) -> BackendSettings:
    what = f"the backend {name!r}"
    if not name.strip() or not name.isprintable() or "," in name:
        raise node.error(f"{name!r} cannot be a backend's name. Use letters, digits, '-' and '_'.")
    entries = dict(node.as_mapping(f"The backend {name!r}"))
    installed = registry.installed_types()
    key = spelled_like("type", entries)
    if key is None:
        raise node.error(f"There is no `type` in {what}. Add one of: {', '.join(installed)}.")
    typed = entries[key].as_text("type")
    type_name = spelled_like(typed, installed) or REANA_NAMES.get(typed.lower())
    if type_name is None:
        raise entries[key].error(f"There is no backend of type {typed!r}. {suggestion(typed, installed)}")
    entries[key] = replace(entries[key], value=type_name, text=type_name)
    with errors_at(entries[key].place):
        settings_type = registry.backend_class(type_name).settings_type
    return build(settings_type, replace(node, value=entries), what, folder)
