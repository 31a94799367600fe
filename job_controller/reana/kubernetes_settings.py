"""The Kubernetes backend's entry in the config, from REANA's variables."""

import logging
from typing import Any

from pydantic import BaseModel, Field, TypeAdapter

from job_controller.reana.variables import Variables

_RESOURCES = ("cpu_request", "cpu_limit", "memory_request", "memory_limit")
_LONGEST_NAME_PREFIX = 26

logger = logging.getLogger(__name__)


class _HostMount(BaseModel):
    host_path: str = Field(alias="hostPath")
    mount_path: str | None = Field(None, alias="mountPath")


def kubernetes_settings(variables: Variables) -> dict[str, Any]:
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
