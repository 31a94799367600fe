"""The Job that runs a step. No I/O."""

import hashlib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from job_controller.backend import Job, Secrets
from job_controller.toolkit import for_kubernetes
from job_controller_kubernetes.api import Object
from job_controller_kubernetes.containers import script, second_mounts, site_mounts, verbatim, workspace_mount
from job_controller_kubernetes.options import step_options
from job_controller_kubernetes.settings import KubernetesSettings
from job_controller_kubernetes.start_ticket import StartTicket
from job_controller_kubernetes.step_secrets import Credential, Helper, credentials, environment, secret_mounts

STEP_CONTAINER = "job"
OWNER_LABEL = "job-controller/owner"
JOB_LABEL = "job-controller/job"
TERMINATION_SECONDS = 5

_STEP_ANNOTATION = "job-controller/step"
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?")


@dataclass(frozen=True)
class Account:
    uid: int
    gid: int


@dataclass(frozen=True)
class Manifest:
    body: Object
    uid: int
    resources: Mapping[str, str]
    warnings: Sequence[str]


def owner_label(controller_id: str, backend_name: str) -> str:
    """Tells one backend's Jobs from all others in the namespace."""
    return hashlib.sha256(f"{controller_id}/{backend_name}".encode()).hexdigest()[:20]


def job_name(job: Job, settings: KubernetesSettings) -> str:
    """The same at every try, so the API server itself refuses a second Job."""
    return job.progress.backend_job_id or f"{settings.name_prefix}-{job.id}"


def job_manifest(
    job: Job, settings: KubernetesSettings, *, owner: str, account: Account, secrets: Secrets
) -> Manifest:
    """`account` counts where neither the step nor the settings name one."""
    spec, name = job.spec, job_name(job, settings)
    options = step_options(spec, settings)
    uid = account.uid if options.uid is None else options.uid
    gid = account.gid if settings.gid is None else settings.gid
    wanted = credentials(spec, secrets, uid, settings)

    mounts = [workspace_mount(spec.workspace, settings), *site_mounts(options.cvmfs_repositories, settings)]
    mounts += second_mounts(spec, mounts[0])
    mounts += secret_mounts(secrets, name) + [mount for each in wanted for mount in each.mounts]
    env = {**settings.env, **{k: v for each in wanted for k, v in each.env.items()}, **spec.environment}
    env = {variable: value for variable, value in env.items() if variable not in spec.secrets}
    step = {
        "name": STEP_CONTAINER,
        "image": options.image,
        "command": ["bash", "-p", "-c", script("step.sh"), "job-controller"],
        "args": _step_arguments(job, env.pop("PATH", "")),
        "env": environment(env, secrets, name),
        "resources": _resources(options.resources),
        "securityContext": {"allowPrivilegeEscalation": False},
        "volumeMounts": [mount.in_container() for mount in mounts],
    }
    pod = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": TERMINATION_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "securityContext": {"runAsUser": uid, "runAsGroup": gid, "runAsNonRoot": uid != 0},
        "containers": [step],
        "volumes": list({mount.volume: mount.in_pod() for mount in mounts}.values()),
    }
    helpers = [_helper(helper, each, secrets, name) for each in wanted for helper in each.helpers]
    where_set = {
        "initContainers": helpers,
        # The Job's own deadline would count the wait in the queue, and delete the pod with its log.
        "activeDeadlineSeconds": options.timeout,
        "nodeSelector": settings.node_selector,
        "imagePullSecrets": [{"name": secret} for secret in settings.image_pull_secrets],
    }
    pod |= {key: value for key, value in where_set.items() if value}

    labels = {OWNER_LABEL: owner, JOB_LABEL: job.id}
    queue = {"kueue.x-k8s.io/queue-name": settings.kueue_queue} if settings.kueue_queue else {}
    is_label = _LABEL_VALUE.fullmatch(spec.workflow_uuid)
    workflow = {"reana-run-job-workflow-uuid": spec.workflow_uuid} if is_label else {}
    template = {"metadata": {"labels": settings.pod_labels | workflow | labels}, "spec": pod}
    # Its Secret goes with it. So do its exit code and log, for which a controller must have time to return.
    expiry = {"ttlSecondsAfterFinished": 7 * 24 * 3600} if spec.secrets else {}
    body = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels | queue, "annotations": {_STEP_ANNOTATION: spec.name}},
        "spec": {"backoffLimit": 0, "template": template, **expiry},
    }
    return Manifest(body, uid, options.resources, [each.warning for each in wanted if each.warning])


def _step_arguments(job: Job, search_path: str) -> list[str]:
    """In the order of scripts/step.sh."""
    spec, ticket = job.spec, StartTicket(job)
    workdir = os.path.join(spec.workspace, spec.workdir or "")
    umask = f"{0o022 if spec.umask is None else spec.umask:03o}"
    return list(map(verbatim, (spec.workspace, ticket.path, workdir, search_path, ticket.command, umask)))


def _resources(chosen: Mapping[str, str]) -> Object:
    resources: Object = {}
    for resource, text in chosen.items():
        kind, bound = resource.split("_")
        resources.setdefault(f"{bound}s", {})[kind] = for_kubernetes(text)
    return resources


def _helper(helper: Helper, credential: Credential, secrets: Secrets, name: str) -> Object:
    mounts = [*secret_mounts(secrets, name), *credential.mounts]
    container = {
        "name": helper.name,
        "image": helper.image,
        "command": ["bash", "-c", script(helper.script), helper.name, *map(verbatim, helper.arguments)],
        "env": environment(credential.env, secrets, name),
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumeMounts": [mount.in_container() for mount in mounts],
    }
    # This makes it a sidecar, which the kubelet stops however the step ends.
    return container | {"restartPolicy": "Always"} if helper.stays else container
