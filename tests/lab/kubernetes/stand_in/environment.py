"""A container's variables, and Kubernetes' expansion of `$(NAME)`."""

import base64
import re

from lab.kubernetes.admin_api import AdminApi, Object
from lab.kubernetes.stand_in.waiting import MustWait


def expand(text: str, variables: dict[str, str]) -> str:
    """As in a real pod, `$$` becomes `$`, and `$(NAME)` is replaced only if NAME is set."""
    return re.sub(
        r"\$\$|\$\(([^)]*)\)",
        lambda match: "$" if match[0] == "$$" else variables.get(match[1], match[0]),
        text,
    )


def declared_variables(api: AdminApi, pod: Object, container: Object) -> dict[str, str]:
    variables: dict[str, str] = {}
    for source in container.get("envFrom", []):
        kind = "secret" if "secretRef" in source else "configMap"
        entries = read_entries(api, pod, kind, source[f"{kind}Ref"])
        variables |= {source.get("prefix", "") + key: value.decode() for key, value in entries.items()}
    for variable in container.get("env", []):
        if "valueFrom" not in variable:
            variables[variable["name"]] = expand(variable.get("value", ""), variables)
        elif (value := _referenced_value(api, pod, variable["valueFrom"])) is not None:
            variables[variable["name"]] = value
    return variables


def read_entries(api: AdminApi, pod: Object, kind: str, reference: Object) -> dict[str, bytes]:
    """The content of the `secret` or `configMap` that a pod refers to."""
    name = reference.get("name") or reference["secretName"]
    found = api.find(f"/api/v1/namespaces/{pod['metadata']['namespace']}/{kind.lower()}s/{name}")
    if found is None:
        if reference.get("optional"):
            return {}
        raise MustWait("CreateContainerConfigError", f'{kind.lower()} "{name}" not found')
    encoded = found.get("data" if kind == "secret" else "binaryData", {})
    plain = {} if kind == "secret" else found.get("data", {})
    return {k: base64.b64decode(v) for k, v in encoded.items()} | {k: v.encode() for k, v in plain.items()}


def _referenced_value(api: AdminApi, pod: Object, source: Object) -> str | None:
    match source:
        case {"secretKeyRef": reference}:
            return _entry(api, pod, "secret", reference)
        case {"configMapKeyRef": reference}:
            return _entry(api, pod, "configMap", reference)
        case {"fieldRef": {"fieldPath": path}} if re.fullmatch(r"(metadata|spec)\.\w+", path):
            section, field = path.split(".")
            return pod[section].get(field, "")
    raise MustWait("CreateContainerConfigError", f"the stand-in node does not support {source}")


def _entry(api: AdminApi, pod: Object, kind: str, reference: Object) -> str | None:
    entries = read_entries(api, pod, kind, reference)
    if reference["key"] in entries:
        return entries[reference["key"]].decode()
    if reference.get("optional"):
        return None
    owner = f"{kind[0].upper()}{kind[1:]} {pod['metadata']['namespace']}/{reference['name']}"
    raise MustWait("CreateContainerConfigError", f"couldn't find key {reference['key']} in {owner}")
