"""How secrets reach a pod: through a Secret that its Job owns, and that goes when the Job does."""

import base64
import hashlib
import json

from job_controller.backend import ControllerError, Secrets
from job_controller_kubernetes.api import Object

FOLDER = "/etc/reana/secrets"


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


def secret_variables(secrets: Secrets, job_name: str) -> list[Object]:
    return [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": job_name, "key": _key("env", name)}}}
        for name in sorted(secrets.env)
    ]


def secret_volume(secrets: Secrets, job_name: str) -> Object:
    items = [{"key": _key("file", name), "path": name} for name in sorted(secrets.files)]
    # The files belong to root, so the pod's account reads them as "other".
    return {"secret": {"secretName": job_name, "items": items, "defaultMode": 0o444}}


def _key(kind: str, name: str) -> str:
    """A Secret's keys allow fewer characters than file names do."""
    return f"{kind}-{hashlib.sha256(name.encode(errors='surrogateescape')).hexdigest()[:16]}"
