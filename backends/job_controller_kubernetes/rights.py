"""The rights that the backend needs. docker/kubernetes-rbac.yaml grants exactly these."""

from job_controller.backend import ControllerError
from job_controller_kubernetes.api import RBAC_CURE, Api

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_RIGHTS = (
    *({"verb": verb, "group": "batch", "resource": "jobs"} for verb in ("create", "get", "list", "delete")),
    {"verb": "list", "resource": "pods"},
    {"verb": "watch", "resource": "pods"},
    {"verb": "get", "resource": "pods", "subresource": "log"},
    {"verb": "list", "resource": "events"},
)


def require_rights(api: Api, *, sends_secrets: bool, user_secret: str | None) -> None:
    rights = list(_RIGHTS)
    if sends_secrets or user_secret:
        rights.append({"verb": "create", "resource": "secrets"})
    if user_secret:
        rights.append({"verb": "get", "resource": "secrets", "name": user_secret})
    if missing := [_in_words(right) for right in rights if not _is_allowed(api, right)]:
        raise ControllerError(
            f"In the namespace {api.namespace}, this account may not {', '.join(missing)}. {RBAC_CURE}"
        )


def _is_allowed(api: Api, right: dict[str, str]) -> bool:
    review = {"spec": {"resourceAttributes": {"namespace": api.namespace, **right}}}
    return bool(api.create(_REVIEWS, review)["status"]["allowed"])


def _in_words(right: dict[str, str]) -> str:
    subject = "/".join(right[part] for part in ("resource", "subresource", "name") if part in right)
    return f"{right['verb']} {subject}"
