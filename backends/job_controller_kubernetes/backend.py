"""The Backend interface: puts the parts together, creates Jobs, and sees them through their ends."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from job_controller.backend import (
    CANCELLED,
    Backend,
    BackendContext,
    ControllerError,
    Event,
    Job,
    JobSpec,
    LogPart,
    Report,
    Secrets,
    State,
    TransientError,
)
from job_controller.set_up import Inspector, Sighting
from job_controller.toolkit import PREFIX, amount, os_errors_as, read_part
from job_controller_kubernetes.api import (
    JOBS,
    PODS,
    SECRETS,
    AlreadyExists,
    Api,
    NotFound,
    Object,
    QuotaExceeded,
)
from job_controller_kubernetes.batches import for_each
from job_controller_kubernetes.cluster_status import inspect
from job_controller_kubernetes.diagnosis import KubernetesDiagnosis, offer_job, require_rights
from job_controller_kubernetes.log_copies import LogCopies
from job_controller_kubernetes.manifest import OWNER_LABEL, Account, job_manifest, job_name, owner_label
from job_controller_kubernetes.observer import Observer
from job_controller_kubernetes.options import step_options, unused_options
from job_controller_kubernetes.pods import PodProgress
from job_controller_kubernetes.settings import KubernetesSettings
from job_controller_kubernetes.start_ticket import StartTicket
from job_controller_kubernetes.step_secrets import secret_manifest, with_user_secret
from job_controller_kubernetes.watch import PodWatch

LOG_PATIENCE_SECONDS = 60

# As scripts/step.sh prints and exits.
_REFUSAL = f"{PREFIX}The step did not start.".encode()
_REFUSAL_CODE = 125


class KubernetesBackend(Backend, KubernetesDiagnosis, Inspector):
    settings_type = KubernetesSettings
    features = ("no_container", "setup", "secrets")
    settings: KubernetesSettings

    def __init__(self, settings: KubernetesSettings, context: BackendContext) -> None:
        super().__init__(settings, context)
        self._owner = owner = owner_label(context.controller_id, context.name)
        self._selector = selector = f"{OWNER_LABEL}={owner}"
        self._api = Api(settings)
        self._watch = PodWatch(self._api, selector, context)
        self._copies = LogCopies(self._api, context)
        self._observer = Observer(self._api, self._watch, selector, settings)
        self._failing_since: dict[str, float] = {}

    def validate(self, spec: JobSpec) -> Sequence[str]:
        step_options(spec, self.settings)
        return unused_options(spec)

    def check(self) -> None:
        secrets = self.context.secrets()
        require_rights(
            self._api, sends_secrets=bool(secrets.env or secrets.files), user_secret=self.settings.user_secret
        )
        with suppress(QuotaExceeded):  # jobs wait for room
            offer_job(self._api, self.settings)

    def submit(self, jobs: Sequence[Job]) -> Iterable[Report]:
        self._watch.require()  # start nothing whose end could not be seen
        secrets, account = self.context.secrets(), default_account(jobs[0].spec.workspace)
        if name := self.settings.user_secret:
            with suppress(NotFound):  # a user who has stored no secret has no Secret
                secrets = with_user_secret(secrets, self._api.get(f"{SECRETS}/{name}"))
        # On disk first, so that there is no Job which `cancel` and `release` do not know of.
        named = ((job, PodProgress(backend_job_id=job_name(job, self.settings))) for job in jobs)
        self.context.record([Report(job.id, Event.WAITING, job.reason, progress=p) for job, p in named])
        return for_each(partial(self._submit_one, account, secrets), jobs, self.context.closing)

    def observe(self, jobs: Sequence[Job]) -> Iterable[Report]:
        for job in jobs:
            pod = self._watch.pod_of(job.id)
            if pod and pod.step_started and not (pod.ending or pod.is_gone):
                self._copies.follow(job.id, pod.name, is_last_chance=pod.is_leaving)
        return self._observer.reports(jobs)

    def has_ended(self, job: Job, folder: Path) -> bool:
        return any(report.event is Event.ENDED for report in self._observer.reports([job]))

    def inspect(self, jobs: Sequence[Job], folder: Path) -> Mapping[str, Sighting]:
        return inspect(self._api, self._selector, jobs)

    def collect(self, jobs: Sequence[Job]) -> Iterable[Report]:
        return for_each(self._collect_one, jobs, self.context.closing)

    def cancel(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            StartTicket(job).withdraw()  # a pod that starts from now on runs nothing
        list(for_each(self._cancel_one, jobs, self.context.closing))

    def read_log(self, job: Job, offset: int, length: int) -> LogPart:
        if job.state is State.RUNNING and (pod := PodProgress.of(job).pod):
            with suppress(NotFound):
                self._copies.update(job.id, pod)
        return super().read_log(job, offset, length)

    def release(self, jobs: Sequence[Job]) -> None:
        list(for_each(self._release_one, jobs, self.context.closing))

    def close(self) -> None:
        self._watch.close()
        self._copies.close()
        self._api.close()

    def _submit_one(self, account: Account, shared: Secrets, job: Job) -> Report:
        """Safe to repeat after any failure."""
        if self.context.job(job.id).state is not State.SUBMITTING:
            return Report(job.id, Event.QUEUED)  # cancelled since the batch began: this moves nothing
        ticket = StartTicket(job)
        if ticket.is_used():
            return Report(job.id, Event.QUEUED)
        may_exist = bool(job.progress.backend_job_id)
        try:
            secrets = Secrets({**shared.env, **self.context.own_secrets(job)}, shared.files)
            manifest = job_manifest(job, self.settings, owner=self._owner, account=account, secrets=secrets)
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
        progress = _amounts_asked(manifest.resources)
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

    def _collect_one(self, job: Job) -> Report:
        """Completes the log and gives the verdict. The results are in the workspace already."""
        StartTicket(job).withdraw()
        self._copies.stop_following(job.id)
        notes = []
        progress = PodProgress.of(job)
        try:
            if progress.pod and progress.failed_helper:
                notes = self._last_words(progress.pod, progress.failed_helper)
            elif progress.pod and not self._copies.update(job.id, progress.pod, wait=2):
                return Report(job.id, Event.WAITING, "The output is still being copied.")
        except ControllerError as error:
            if isinstance(error, TransientError) and self._is_worth_waiting(job):
                return Report(job.id, Event.WAITING, str(error))
            notes = [f"The end of the output may be missing. {error}"]
        self._failing_since.pop(job.id, None)
        if job.state is State.SALVAGING:
            return Report(job.id, Event.FAILED, CANCELLED)
        if failure := self._refusal(job) or progress.failure:
            return Report(job.id, Event.FAILED, failure, notes=notes)
        return Report(job.id, Event.SUCCEEDED, notes=notes)

    def _is_worth_waiting(self, job: Job) -> bool:
        """An API server is waited for without limit, a node that does not serve the log is not."""
        self._watch.require()
        now = time.monotonic()
        return now - self._failing_since.setdefault(job.id, now) < LOG_PATIENCE_SECONDS

    def _last_words(self, pod: str, helper: str) -> list[str]:
        chunks = self._api.stream(f"{PODS}/{pod}/log", container=helper, tailLines="20", limitBytes="8192")
        return [f"{helper}: {line}" for line in b"".join(chunks).decode(errors="replace").splitlines()]

    def _refusal(self, job: Job) -> str:
        if job.progress.exit_code != _REFUSAL_CODE:
            return ""
        lines = read_part(self.context.log_path(job.id), 0, 64 * 1024).data.splitlines()
        refusal = next((line for line in lines if line.startswith(_REFUSAL)), b"")
        return refusal.decode(errors="replace").removeprefix(PREFIX)

    def _cancel_one(self, job: Job) -> None:
        known = self._watch.pod_of(job.id)
        if pod := known.name if known and known.step_started else PodProgress.of(job).pod:
            with suppress(ControllerError):  # stopping the step matters more than its log
                self._copies.update(job.id, pod)
            self._copies.follow(job.id, pod, is_last_chance=True)
        self._delete(job)

    def _release_one(self, job: Job) -> None:
        StartTicket(job).withdraw()
        self._copies.forget(job.id)
        self._watch.forget(job.id)
        # A Job that was given up on could still get a pod, so it is never kept.
        is_kept = job.state.status in self.settings.keep_statuses and PodProgress.of(job).ended_by_itself
        if job.spec.secrets or not is_kept:
            self._delete(job)

    def _delete(self, job: Job) -> None:
        if name := job.progress.backend_job_id:
            self._api.delete(f"{JOBS}/{name}")


def default_account(workspace: str) -> Account:
    """Who can write the workspace. Only a controller that is root itself hands out root."""
    with os_errors_as(f"Cannot use the workspace {workspace}", "Restore it."):
        status = os.stat(workspace)
    return Account(status.st_uid or os.geteuid(), status.st_gid)


def _amounts_asked(chosen: Mapping[str, str]) -> PodProgress:
    """For the report. As on Slurm, CPUs are the reservation and memory is the ceiling."""
    cpus = chosen.get("cpu_request") or chosen.get("cpu_limit")
    memory = chosen.get("memory_limit") or chosen.get("memory_request")
    return PodProgress(
        cpus_asked=float(amount("cpu", cpus)) if cpus else None,
        memory_asked=int(amount("memory", memory)) if memory else None,
    ).without_unknowns()
