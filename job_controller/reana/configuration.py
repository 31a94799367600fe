"""The config, from REANA's variables and whatever the admin lays over them."""

import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from job_controller.config.file import Config, parse_config
from job_controller.config.yaml_reader import Node, read_yaml
from job_controller.errors import ControllerError
from job_controller.reana.batch_sites import BATCH_SITES, SiteLogin
from job_controller.reana.variables import Variables
from job_controller.spellings.fields import REANA_NAMES

_POOLS = {name for name, kind in REANA_NAMES.items() if kind == "htcondor"}

_RESOURCES = ("cpu_request", "cpu_limit", "memory_request", "memory_limit")
_LONGEST_NAME_PREFIX = 26

logger = logging.getLogger(__name__)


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
    if name in BATCH_SITES:
        prefix, title, settings_of = BATCH_SITES[name]
        login = SiteLogin(variables, prefix, title, private, secret_files)
        own = {key: value for key, value in settings_of(login).items() if value}
        settings = own | amendments | {"type": REANA_NAMES.get(name, name)}
        for key in own.keys() & amendments.keys() & {"options", "rules"}:
            settings[key] = [*own[key], *amendments[key].as_list(key)]
        if "ssh_config" not in amendments:
            login.require(settings)
    else:
        settings = _kubernetes(variables) | amendments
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


class _HostMount(BaseModel):
    host_path: str = Field(alias="hostPath")
    mount_path: str | None = Field(None, alias="mountPath")


def _kubernetes(variables: Variables) -> dict[str, Any]:
    prefix, user = variables.prefix(), variables.text("REANA_USER_ID")
    label, _, label_value = variables.text("REANA_RUNTIME_JOBS_KUBERNETES_NODE_LABEL").partition("=")
    kept = variables.words("REANA_RUNTIME_KUBERNETES_KEEP_ALIVE_JOBS_WITH_STATUSES")
    settings = {
        "type": "kubernetes",
        "namespace": variables.namespace(),
        "name_prefix": _name_prefix(variables),
        "workspace_volumes": _workspace_volumes(variables),
        "host_mounts": _host_mounts(variables),
        "eos": bool(variables.text("K8S_CERN_EOS_AVAILABLE")),
        "cvmfs_claim": f"{prefix}-cvmfs",
        "image_pull_secrets": variables.words("IMAGE_PULL_SECRETS"),
        "env": {"DASK_SCHEDULER_URI": variables.text("DASK_SCHEDULER_URI", "tcp://127.0.0.1:8080")},
        "uid": variables.text("WORKFLOW_RUNTIME_USER_UID", "1000"),
        "gid": variables.text("WORKFLOW_RUNTIME_USER_GID", "0"),
        "min_uid": variables.number("REANA_KUBERNETES_JOBS_MIN_USER_UID"),
        "resources": _resources(variables, "REANA_KUBERNETES_JOBS_"),
        "max_resources": _resources(variables, "REANA_KUBERNETES_JOBS_MAX_USER_"),
        "timeout": variables.number("REANA_KUBERNETES_JOBS_TIMEOUT_LIMIT"),
        "max_timeout": variables.number("REANA_KUBERNETES_JOBS_MAX_USER_TIMEOUT_LIMIT"),
        "node_selector": {label: label_value} if label else {},
        "kueue_queue": "local-queue-job" if variables.text("KUEUE_ENABLED").lower() == "true" else None,
        "pod_labels": {"user-uuid": user} if user else {},
        "keep_statuses": [status for status in kept if status in ("finished", "failed")],
        "kerberos_realm": variables.kerberos_realm(),
        "kerberos_config_map": variables.text("REANA_KRB5_CONFIGMAP_NAME", f"{prefix}-krb5-conf"),
        "kerberos_image": variables.text("KRB5_CONTAINER_IMAGE"),
        "voms_proxy_image": variables.text("VOMSPROXY_CONTAINER_IMAGE"),
        "rucio_image": variables.text("RUCIO_CONTAINER_IMAGE"),
    }
    return {key: value for key, value in settings.items() if value not in (None, "")}


def _name_prefix(variables: Variables) -> str:
    prefix = variables.prefix()
    scheme = variables.text("REANA_COMPONENT_NAMING_SCHEME", "{prefix}-{component_type}-{id}")
    name = scheme.removesuffix("-{id}").replace("{prefix}", prefix).replace("{component_type}", "run-job")
    if "{" in name or len(name) > _LONGEST_NAME_PREFIX:
        name = f"{prefix}-run-job"[:_LONGEST_NAME_PREFIX]
        logger.warning("REANA_COMPONENT_NAMING_SCHEME cannot be followed. Jobs are named %s-<id>.", name)
    return name


def _workspace_volumes(variables: Variables) -> list[dict[str, str]]:
    shared = variables.shared_volume()
    claim = variables.text("REANA_SHARED_PVC_NAME", f"{variables.prefix()}-shared-persistent-volume")
    is_claim = variables.text("REANA_STORAGE_BACKEND") == "network"
    others = variables.other_workspace_roots()
    return [
        {"path": shared, "claim": claim} if is_claim else {"path": shared, "host_path": shared},
        *({"path": in_pod, "host_path": on_node} for in_pod, on_node in others.items()),
    ]


def _host_mounts(variables: Variables) -> list[dict[str, str]]:
    example = '[{"name": "data", "hostPath": "/on/the/node", "mountPath": "/in/the/pod"}]'
    mounts = variables.parsed("REANA_JOB_HOSTPATH_MOUNTS", TypeAdapter(list[_HostMount]), [], example)
    return [{"host_path": each.host_path, "mount_path": each.mount_path or each.host_path} for each in mounts]


def _resources(variables: Variables, start: str) -> dict[str, str]:
    return {name: value for name in _RESOURCES if (value := variables.text(start + name.upper()))}
