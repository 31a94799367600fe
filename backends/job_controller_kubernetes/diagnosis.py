"""The checks of the account and the settings, for `doctor` and before a run."""

import os
import uuid
from collections.abc import Iterator
from contextlib import closing

from job_controller.backend import BackendSettings, ControllerError, Job, JobSpec, Secrets
from job_controller.set_up import Diagnosis, Finding, Trial
from job_controller_kubernetes.api import JOBS, RBAC_CURE, Api, QuotaExceeded
from job_controller_kubernetes.manifest import Account, job_manifest
from job_controller_kubernetes.settings import KubernetesSettings

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
# docker/kubernetes-rbac.yaml grants exactly these.
_RIGHTS = (
    *({"verb": verb, "group": "batch", "resource": "jobs"} for verb in ("create", "get", "list", "delete")),
    {"verb": "list", "resource": "pods"},
    {"verb": "watch", "resource": "pods"},
    {"verb": "get", "resource": "pods", "subresource": "log"},
    {"verb": "list", "resource": "events"},
)


class KubernetesDiagnosis(Diagnosis):
    @classmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        assert isinstance(settings, KubernetesSettings)
        with closing(Api(settings)) as api:
            findings = _access(api, settings)
            for check in ("login", "rights", "admission"):
                yield (finding := Finding.of(check, findings.__next__))
                if finding.status == "failed":
                    yield Finding("the rest", "skipped", "Mend that first.")
                    return
        if image := trial.image or next(iter(settings.image_map), None):
            yield Finding.of("job", lambda: _job(settings, trial, image))
        else:
            lack = "With no image, it is not known whether pods start and see the workspace."
            yield Finding("job", "skipped", f"{lack} Name one: --image docker.io/library/bash:5")


def _access(api: Api, settings: KubernetesSettings) -> Iterator[str]:
    api.get("/api")  # unlike /version, it is closed to strangers
    yield f"Kubernetes {api.get('/version').get('gitVersion', '')} accepts the credentials."
    require_rights(api, sends_secrets=False, user_secret=settings.user_secret)
    yield f"The account has those it needs in the namespace {api.namespace}."
    try:
        offer_job(api, settings)
    except QuotaExceeded as error:
        raise ControllerError(f"Steps would be held up. {error} Delete old Jobs, or ask for more.") from error
    yield "The API server accepts a Job with these settings."


def offer_job(api: Api, settings: KubernetesSettings) -> None:
    """The API server judges it, and stores nothing."""
    spec = JobSpec(name="check", workspace="/check", image="check", command="")
    job, account = Job(id=str(uuid.uuid4()), spec=spec), Account(os.geteuid(), os.getegid())
    manifest = job_manifest(job, settings, owner="check", account=account, secrets=Secrets())
    api.create(JOBS, manifest.body, dryRun="All")


def _job(settings: KubernetesSettings, trial: Trial, image: str) -> str:
    job = trial.run_step(settings.model_copy(update={"keep_statuses": []}), image)
    return f"A pod ran {image}, and read and wrote a workspace in {job.spec.workspace.rpartition('/')[0]}."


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
