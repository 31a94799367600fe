"""The config, from REANA's variables and whatever the admin lays over them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from job_controller.config.file import Config, parse_config
from job_controller.config.yaml_reader import Node, read_yaml
from job_controller.errors import ControllerError
from job_controller.reana.batch_sites import BATCH_SITES, SiteLogin
from job_controller.reana.kubernetes_settings import kubernetes_settings
from job_controller.reana.variables import Variables
from job_controller.spellings.fields import REANA_NAMES

_POOLS = {name for name, kind in REANA_NAMES.items() if kind == "htcondor"}


@dataclass(frozen=True)
class Configuration:
    config: Config
    unusable: dict[str, str]
    """By name, why a backend is not in the config. A user with no Slurm login can still use Kubernetes."""


def configure(variables: Variables, private: Path, secret_files: Path) -> Configuration:
    own = _admins_config(variables, private)
    entries = own.pop("backends").as_mapping("backends") if "backends" in own else {}
    given = {name: dict(entry.as_mapping(f"The backend {name!r}")) for name, entry in entries.items()}
    whole = {name: entry for name, entry in given.items() if "type" in entry}
    types = {name: _type_of(entry) for name, entry in whole.items()}
    # The two pools have one type, so an entry that is named like one leaves the other alone.
    replaced = {kind for name, kind in types.items() if name not in _POOLS}
    enabled = variables.words("COMPUTE_BACKENDS") or ["kubernetes"]

    backends: dict[str, Any] = {}
    unusable: dict[str, str] = {}
    for reana_name, kind in REANA_NAMES.items():
        name = name_in_config(reana_name)
        if kind in replaced or (name in _POOLS and name in whole):
            continue
        amendments = given.pop(name, {}) if name not in whole else {}
        try:
            if reana_name not in enabled:
                raise ControllerError(
                    f"The backend {reana_name!r} is not enabled. Ask the admin to add it to COMPUTE_BACKENDS."
                )
            backends[name] = _backend(name, amendments, variables, private, secret_files)
        except ControllerError as error:
            unusable[name] = str(error)
    roots = [variables.shared_volume(), *variables.other_workspace_roots()]
    backends |= given
    # The first is the default, which in REANA is Kubernetes.
    ordered = dict(sorted(backends.items(), key=lambda entry: entry[0] != "kubernetes"))
    config = {"state_dir": private / "state", "workspace_roots": roots, "backends": ordered}
    return Configuration(parse_config(config | own), unusable)


def name_in_config(reana_name: str) -> str:
    return "slurm" if reana_name == "slurmcern" else reana_name


def _type_of(entry: dict[str, Node]) -> str:
    typed = entry["type"].as_text("type")
    return REANA_NAMES.get(typed, typed)


def _backend(
    name: str, amendments: dict[str, Node], variables: Variables, private: Path, secret_files: Path
) -> dict[str, Any]:
    if site := BATCH_SITES.get(name):
        login = SiteLogin(variables, site.prefix, site.title, private, secret_files)
        own = {key: value for key, value in site.settings(login).items() if value}
        settings = own | amendments | {"type": REANA_NAMES.get(name, name)}
        for key in own.keys() & amendments.keys() & {"options", "rules"}:
            settings[key] = [*own[key], *amendments[key].as_list(key)]
        if "ssh_config" not in amendments:
            login.require(settings)
    else:
        settings = kubernetes_settings(variables) | amendments
    parse_config({"backends": {name: Node.of(settings, "REANA's variables")}})
    return settings


def _admins_config(variables: Variables, private: Path) -> dict[str, Node]:
    file, text = variables.text("JOB_CONTROLLER_CONFIG"), variables.text("JOB_CONTROLLER_CONFIG_YAML")
    if file and text:
        raise ControllerError("JOB_CONTROLLER_CONFIG and JOB_CONTROLLER_CONFIG_YAML are both set. Drop one.")
    if text:
        file = str(private / "JOB_CONTROLLER_CONFIG_YAML")
        Path(file).write_text(text, errors="surrogateescape")
    return dict(read_yaml(Path(file)).as_mapping("The config")) if file else {}
