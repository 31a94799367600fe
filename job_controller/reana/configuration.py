"""The config, from REANA's variables and whatever the admin lays over them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from job_controller.config.file import REANA_NAMES, Config, parse_config
from job_controller.config.yaml_reader import Node, read_yaml
from job_controller.errors import ControllerError
from job_controller.reana import deployment
from job_controller.reana.kubernetes_settings import kubernetes_settings
from job_controller.reana.slurm_settings import require_login, slurm_settings
from job_controller.reana.variables import Variables


@dataclass(frozen=True)
class Configuration:
    config: Config
    unusable: dict[str, str]
    """By type, why a backend is not in the config. A user with no Slurm login can still use Kubernetes."""


def configure(variables: Variables, private: Path, secret_files: Path) -> Configuration:
    own = _admins_config(variables, private)
    entries = own.pop("backends").as_mapping("backends") if "backends" in own else {}
    given = {name: dict(entry.as_mapping(f"The backend {name!r}")) for name, entry in entries.items()}
    whole = {name: entry for name, entry in given.items() if "type" in entry}
    replaced = {REANA_NAMES.get(kind := entry["type"].as_text("type"), kind) for entry in whole.values()}
    enabled = variables.words("COMPUTE_BACKENDS") or ["kubernetes"]

    backends: dict[str, Any] = {}
    unusable: dict[str, str] = {}
    for reana_name, kind in REANA_NAMES.items():
        if kind in replaced:
            continue
        amendments = given.pop(kind, {}) if kind not in whole else {}
        try:
            if reana_name not in enabled:
                raise ControllerError(
                    f"The backend {reana_name!r} is not enabled. Ask the admin to add it to COMPUTE_BACKENDS."
                )
            backends[kind] = _backend(kind, amendments, variables, private, secret_files)
        except ControllerError as error:
            unusable[kind] = str(error)
    roots = [deployment.shared_volume(variables), *deployment.other_workspace_roots(variables)]
    backends |= given
    # The first is the default, which in REANA is Kubernetes.
    ordered = dict(sorted(backends.items(), key=lambda entry: entry[0] != "kubernetes"))
    config = {"state_dir": private / "state", "workspace_roots": roots, "backends": ordered}
    return Configuration(parse_config(config | own), unusable)


def _backend(
    kind: str, amendments: dict[str, Node], variables: Variables, private: Path, secret_files: Path
) -> dict[str, Any]:
    if kind == "kubernetes":
        settings = kubernetes_settings(variables) | amendments
    else:
        settings = slurm_settings(variables, private, secret_files) | amendments
        if "ssh_config" not in amendments:
            require_login(settings)
    parse_config({"backends": {kind: Node.of(settings, "REANA's variables")}})
    return settings


def _admins_config(variables: Variables, private: Path) -> dict[str, Node]:
    file, text = variables.text("JOB_CONTROLLER_CONFIG"), variables.text("JOB_CONTROLLER_CONFIG_YAML")
    if file and text:
        raise ControllerError("JOB_CONTROLLER_CONFIG and JOB_CONTROLLER_CONFIG_YAML are both set. Drop one.")
    if text:
        file = str(private / "JOB_CONTROLLER_CONFIG_YAML")
        Path(file).write_text(text, errors="surrogateescape")
    return dict(read_yaml(Path(file)).as_mapping("The config")) if file else {}
