"""How secrets reach a pod: through a Secret that its Job owns, and that goes when the Job does.

Helper containers make the step's Kerberos ticket, VOMS proxy and Rucio config from them.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from job_controller.backend import ControllerError, JobSpec, Secrets
from job_controller_kubernetes.api import Object
from job_controller_kubernetes.containers import Mount, verbatim
from job_controller_kubernetes.settings import KubernetesSettings

_FOLDER = "/etc/reana/secrets"


def with_user_secret(secrets: Secrets, user_secret: Object) -> Secrets:
    """Adds the entries of REANA's kind of Secret, whose annotation says which of them are files."""
    metadata = user_secret["metadata"]
    try:
        kinds = dict(json.loads(metadata.get("annotations", {}).get("secrets_types", "{}")))
    except (ValueError, TypeError):
        raise ControllerError(
            f"The annotation secrets_types of the Secret {metadata['name']} is not a JSON object. "
            'Write it like {"TOKEN": "env", "key.pem": "file"}.'
        ) from None
    entries = {name: base64.b64decode(value) for name, value in user_secret.get("data", {}).items()}
    files = {name: value for name, value in entries.items() if kinds.get(name) == "file"}
    env = {
        name: value.decode(errors="surrogateescape") for name, value in entries.items() if name not in files
    }
    return Secrets(env={**env, **secrets.env}, files={**files, **secrets.files})


def secret_manifest(secrets: Secrets, owner: Object) -> Object:
    """`owner` is the Job as the API server returned it."""
    job = owner["metadata"]
    entries = {_key("env", name): text.encode(errors="surrogateescape") for name, text in secrets.env.items()}
    entries |= {_key("file", name): content for name, content in secrets.files.items()}
    return {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {
            "name": job["name"],
            "ownerReferences": [
                {"apiVersion": "batch/v1", "kind": "Job", "name": job["name"], "uid": job["uid"]}
            ],
        },
        "immutable": True,
        "data": {key: base64.b64encode(value).decode() for key, value in entries.items()},
    }


def environment(values: Mapping[str, str], secrets: Secrets, job_name: str) -> list[Object]:
    hidden = [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": job_name, "key": _key("env", name)}}}
        for name in sorted(secrets.env.keys() - values.keys())
    ]
    return [*hidden, *({"name": name, "value": verbatim(value)} for name, value in values.items())]


def secret_mounts(secrets: Secrets, job_name: str) -> list[Mount]:
    items = [{"key": _key("file", name), "path": name} for name in sorted(secrets.files)]
    # The files belong to root, so the pod's account reads them as "other".
    volume = {"secret": {"secretName": job_name, "items": items, "defaultMode": 0o444}}
    return [Mount("secrets", volume, _FOLDER, {"readOnly": True})] if items else []


def _key(kind: str, name: str) -> str:
    """A Secret's keys allow fewer characters than file names do."""
    return f"{kind}-{hashlib.sha256(name.encode(errors='surrogateescape')).hexdigest()[:16]}"


@dataclass(frozen=True)
class Helper:
    name: str
    image: str
    script: str
    arguments: Sequence[str] = ()
    stays: bool = False
    """Runs beside the step, not before it."""


@dataclass(frozen=True)
class Credential:
    """The step and the helpers share the mounts and the variables."""

    helpers: Sequence[Helper] = ()
    mounts: Sequence[Mount] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    warning: str = ""


def credentials(spec: JobSpec, secrets: Secrets, uid: int, settings: KubernetesSettings) -> list[Credential]:
    makers: dict[str, Callable[[Secrets, KubernetesSettings], Credential]]
    makers = {"kerberos": partial(_kerberos, uid), "voms_proxy": _voms_proxy, "rucio": _rucio}
    return [make(secrets, settings) for option, make in makers.items() if spec.options.get(option)]


def _kerberos(uid: int, secrets: Secrets, settings: KubernetesSettings) -> Credential:
    if missing := _missing(secrets, ["CERN_USER", "CERN_KEYTAB"]) or _missing_file(secrets, "CERN_KEYTAB"):
        raise ControllerError(f"The step asks for Kerberos, and lacks {missing}. Add that to your secrets.")
    mounts = [Mount("krb5-cache", {"emptyDir": {}}, "/krb5_cache")]
    if settings.kerberos_config_map:
        source = {"configMap": {"name": settings.kerberos_config_map}}
        mounts.append(Mount("krb5-conf", source, "/etc/krb5.conf", {"subPath": "krb5.conf"}))
    image, realm = settings.kerberos_image, settings.kerberos_realm
    helpers = [
        Helper("krb5-init", image, "kerberos.sh", [realm, "once"]),
        Helper("krb5-renew", image, "kerberos.sh", [realm, "renew"], stays=True),
    ]
    return Credential(helpers, mounts, {"KRB5CCNAME": f"/krb5_cache/krb5_{uid}"})


def _voms_proxy(secrets: Secrets, settings: KubernetesSettings) -> Credential:
    if secrets.env.get("VOMSPROXY_FILE"):
        missing = _missing_file(secrets, "VOMSPROXY_FILE")
    else:
        missing = _missing(secrets, ["VOMSPROXY_PASS", "VONAME"], ["userkey.pem", "usercert.pem"])
    if missing:
        return _without("a VOMS proxy", missing)
    return Credential(
        [Helper("voms-proxy", settings.voms_proxy_image, "voms_proxy.sh")],
        [Mount("voms-proxy-cache", {"emptyDir": {}}, "/vomsproxy_cache")],
        {"X509_USER_PROXY": "/vomsproxy_cache/x509up_proxy"},
    )


def _rucio(secrets: Secrets, settings: KubernetesSettings) -> Credential:
    if missing := _missing(secrets, ["VONAME", "RUCIO_USERNAME"]):
        return _without("a Rucio config", missing)
    return Credential(
        [Helper("reana-auth-rucio", settings.rucio_image, "rucio.sh")],
        [Mount("rucio-cache", {"emptyDir": {}}, "/rucio_cache")],
        {"RUCIO_CONFIG": "/rucio_cache/rucio.cfg"},
    )


def _without(what: str, missing: str) -> Credential:
    """REANA starts such a step all the same, and workflows may rely on that."""
    return Credential(warning=f"The step runs without {what}: it lacks {missing}. Add that to your secrets.")


def _missing(secrets: Secrets, variables: Sequence[str], files: Sequence[str] = ()) -> str:
    lacking = [f"the variable {name}" for name in variables if not secrets.env.get(name)]
    return " and ".join(lacking + [f"the file {name}" for name in files if name not in secrets.files])


def _missing_file(secrets: Secrets, variable: str) -> str:
    return "" if secrets.env[variable] in secrets.files else f"the file that {variable} names"
