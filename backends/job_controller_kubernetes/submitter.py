"""Creates Jobs and their Secrets, in a way that is safe to repeat after any failure."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

from job_controller.backend import (
    BackendContext,
    ControllerError,
    Event,
    Job,
    JobSpec,
    Report,
    Secrets,
    State,
    TransientError,
)
from job_controller.toolkit import amount
from job_controller_kubernetes.api import JOBS, SECRETS, AlreadyExists, Api, NotFound, Object, QuotaExceeded
from job_controller_kubernetes.batches import for_each
from job_controller_kubernetes.manifest import Account, default_account, job_manifest, job_name
from job_controller_kubernetes.options import step_options
from job_controller_kubernetes.pods import PodProgress
from job_controller_kubernetes.settings import KubernetesSettings
from job_controller_kubernetes.start_ticket import StartTicket
from job_controller_kubernetes.step_secrets import secret_manifest, with_user_secret


class Submitter:
    def __init__(self, api: Api, owner: str, settings: KubernetesSettings, context: BackendContext) -> None:
        self._api = api
        self._owner = owner
        self._settings = settings
        self._context = context

    def submit(self, jobs: Sequence[Job]) -> Iterator[Report]:
        secrets = self._secrets()
        account = _account_for(jobs[0].spec.workspace)
        # On disk first, so that there is no Job which `cancel` and `release` do not know of.
        named = ((job, PodProgress(backend_job_id=job_name(job, self._settings))) for job in jobs)
        self._context.record([Report(job.id, Event.WAITING, job.reason, progress=p) for job, p in named])
        return for_each(partial(self._submit_one, account, secrets), jobs, self._context.closing)

    def _secrets(self) -> Secrets:
        secrets = self._context.secrets()
        if name := self._settings.user_secret:
            with suppress(NotFound):  # a user who has stored no secret has no Secret
                secrets = with_user_secret(secrets, self._api.get(f"{SECRETS}/{name}"))
        return secrets

    def _submit_one(self, account: Account, shared: Secrets, job: Job) -> Report:
        if self._context.job(job.id).state is not State.SUBMITTING:
            return Report(job.id, Event.QUEUED)  # cancelled since the batch began: this moves nothing
        ticket = StartTicket(job)
        if ticket.is_used():
            return Report(job.id, Event.QUEUED)
        may_exist = bool(job.progress.backend_job_id)
        try:
            secrets = Secrets({**shared.env, **self._context.own_secrets(job)}, shared.files)
            manifest = job_manifest(job, self._settings, owner=self._owner, account=account, secrets=secrets)
            ticket.issue(manifest.uid)
            created = self._create(manifest.body)
            may_exist = True
            if secrets.env or secrets.files:
                # After the Job, which must exist to own it. The kubelet waits for it.
                with suppress(AlreadyExists):
                    self._api.create(SECRETS, secret_manifest(secrets, created))
        except TransientError:
            raise
        except ControllerError as error:
            progress = None if may_exist else PodProgress(backend_job_id=None)
            return Report(job.id, Event.FAILED, str(error), progress=progress)
        progress = _amounts_asked(job.spec, self._settings)
        return Report(job.id, Event.QUEUED, progress=progress, notes=manifest.warnings)

    def _create(self, body: Object) -> Object:
        try:
            return self._api.create(JOBS, body)
        except (AlreadyExists, QuotaExceeded) as error:
            # The quota is checked before the name, and an earlier try's Job may be what fills it.
            try:
                return self._api.get(f"{JOBS}/{body['metadata']['name']}")
            except NotFound:
                raise error from None


def _account_for(workspace: str) -> Account:
    try:
        status = os.stat(workspace)
    except OSError as error:
        raise ControllerError(
            f"Cannot use the workspace {workspace}: {error.strerror}. Restore it."
        ) from error
    return default_account(Account(status.st_uid, status.st_gid), os.geteuid())


def _amounts_asked(spec: JobSpec, settings: KubernetesSettings) -> PodProgress:
    """For the report. As on Slurm, CPUs are the reservation and memory is the ceiling."""
    chosen = step_options(spec, settings).resources
    cpus = chosen.get("cpu_request") or chosen.get("cpu_limit")
    memory = chosen.get("memory_limit") or chosen.get("memory_request")
    return PodProgress(
        cpus_asked=float(amount("cpu", cpus)) if cpus else None,
        memory_asked=int(amount("memory", memory)) if memory else None,
    ).without_unknowns()
