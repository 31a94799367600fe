"""Puts the journal, the manager and the backends together. `serve` and `run` each hold one Controller."""

import logging
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self

from job_controller.backend import Backend, BackendContext, Secrets
from job_controller.config.file import Config
from job_controller.core import admission, logs
from job_controller.core.homes import Home
from job_controller.core.job_store import JobStore, Listener
from job_controller.core.jobs import CANCELLED, Job, JobSpec, Report
from job_controller.core.journal import Journal
from job_controller.core.manager import Manager
from job_controller.core.progress import digests_of
from job_controller.core.registry import backend_class
from job_controller.core.repeats import RepeatLog, keep_doing
from job_controller.core.secrets import HeldSecrets, secret_values
from job_controller.core.states import Event, State
from job_controller.errors import ControllerError, TransientError
from job_controller.workspace.left_results.fetcher import RemoteResultFetcher
from job_controller.workspace.store import WorkspaceStores

REQUEST_INTERVAL = 0.5
CLOSE_TIMEOUT = 10.0

logger = logging.getLogger(__name__)


class TooManyJobs(TransientError):
    pass


class Controller:
    """Claims its home when made, takes up the journal's jobs at `start`, leaves them running at `close`."""

    def __init__(self, config: Config, home: Home, secrets: Callable[[], Secrets] = Secrets) -> None:
        self.config = config
        self.home = home
        self._secrets = secrets
        with ExitStack() as held:
            held.callback(os.close, home.claim())
            self._journal = Journal(home.folder)
            held.callback(self._journal.close)
            self.id = self._journal.controller_id()
            self._store = JobStore(self._journal)
            self.workspaces = WorkspaceStores(home, self._store.all, self._store.live)
            held.callback(self.workspaces.close)
            self._held = held.pop_all()
        self._held_secrets = HeldSecrets()
        self._store.subscribe(self._held_secrets.drop_ended)
        limits = {name: each.max_jobs for name, each in config.backends.items() if each.max_jobs}
        self._manager = Manager(self._store, self.backend, limits, self._bring_left_results)
        self._backends: dict[str, Backend] = {}
        self._backends_lock = threading.Lock()
        self._accepting = threading.Lock()
        self.closing = threading.Event()
        self._started = False

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def start(self) -> None:
        if not self._started:
            self._started = True
            self._manager.start()
            keep_doing(self._serve_requests, RepeatLog(logger, "requests"), REQUEST_INTERVAL, self.closing)

    def close(self) -> None:
        if self.closing.is_set():
            return
        if self._started:
            self.wait_for_clean_up(CLOSE_TIMEOUT)
        workers = self._manager.close()
        self.closing.set()
        for backend in list(self._backends.values()):
            try:
                backend.close()
            except Exception:
                logger.exception("The backend %s did not close cleanly", backend.context.name)
        deadline = time.monotonic() + CLOSE_TIMEOUT
        for worker in workers:
            worker.join(max(0, deadline - time.monotonic()))
        self._held.close()

    def backend(self, name: str) -> Backend:
        """The backend of exactly this name, made at first use."""
        with self._backends_lock:
            if name not in self._backends:
                if name not in self.config.backends:
                    raise TransientError(f"The backend {name!r} is no longer in the config. Put it back.")
                settings = self.config.backends[name]
                self._backends[name] = backend_class(settings.type)(settings, self._context(name))
            return self._backends[name]

    def configured_backend(self, name: str) -> Backend | None:
        return self.backend(name) if name in self.config.backends else None

    def submit(self, spec: JobSpec, notes: Sequence[str] = (), after: Sequence[str] = ()) -> Job:
        return self.submit_all([spec], notes, after)[0]

    def submit_all(
        self,
        specs: Sequence[JobSpec],
        notes: Sequence[str] = (),
        after: Sequence[str] = (),
        environment: Mapping[str, str] = os.environ,
    ) -> list[Job]:
        """Accept all the jobs or none. They are in the journal when this returns.

        They wait here until the jobs in `after` have finished, and are stopped if one of those does not.
        Their secrets get the values that `environment` has now.
        """
        jobs = []
        for spec in specs:
            spec = replace(admission.checked(spec), backend=self.config.backend_name(spec.backend))
            admission.check_features(spec, self.backend(spec.backend).features)
            warnings = (*notes, *self.backend(spec.backend).validate(spec))
            details: dict[str, object] = {"after": list(after)} if after else {}
            if spec.image and not self.config.backends[spec.backend].uses_images:
                details["image_unused"] = True
            if spec.umask is not None:  # no client of the API resumes
                settings = self.config.backends[spec.backend].surroundings(spec.image)
                details["surroundings"] = digests_of(settings)
            times = {"accepted": time.time()}
            jobs.append(Job(id=str(uuid.uuid4()), spec=spec, details=details, notes=warnings, times=times))
        secrets = {job.id: secret_values(job.spec.secrets, environment) for job in jobs if job.spec.secrets}
        with self._accepting:
            if self._store.live_count() + len(jobs) > self.config.max_waiting_jobs:
                raise TooManyJobs(
                    f"No more than {self.config.max_waiting_jobs} jobs can wait or run at once. "
                    "Submit later, or raise max_waiting_jobs."
                )
            self._held_secrets.hold(secrets)
            self._store.add(jobs)
        return jobs

    def job(self, job_id: str) -> Job:
        """Raises KeyError for an unknown id."""
        return self._store.get(job_id)

    def jobs(self) -> list[Job]:
        return self._store.all()

    def live_jobs(self) -> list[Job]:
        return self._store.live()

    def subscribe(self, listener: Listener) -> None:
        self._store.subscribe(listener)

    def cancel(self, job_ids: Iterable[str]) -> None:
        """Returns once the wish is in the journal. A job that has ended is left alone."""
        self._store.apply([Report(job_id, Event.CANCEL, CANCELLED) for job_id in job_ids])

    def fetch(self, job_id: str) -> None:
        """Try again to bring back results that could not be fetched."""
        job = self.job(job_id)
        if not (job.state.is_final and job.progress.unfetched):
            raise ControllerError(f"Job {job_id} is {job.state.status} and has nothing left to fetch.")
        self._store.apply([Report(job_id, Event.FETCH)])

    def settle(self, job_ids: Iterable[str]) -> None:
        """Finishes those that have failed only by clashes, which the user has settled."""
        self._store.apply([Report(i, Event.SETTLE) for i in job_ids if self.job(i).progress.only_clashed])

    def forget(self, jobs: Sequence[Job]) -> int:
        """Removes the settled ones with their logs, and the indexes that no job needs. Returns how many."""
        settled = {job.id for job in jobs if self.job(job.id).is_settled}
        # The logs first: without its job, nothing would come back for one.
        self.home.remove_logs(settled)
        self._store.remove(settled)
        self.workspaces.remove_unneeded()
        return len(settled)

    def wait(self, job_ids: Iterable[str], timeout: float | None = None) -> bool:
        """True once all the jobs are in a final state, False at the time-out."""
        waiting = list(job_ids)

        def all_ended() -> bool:
            while waiting and self.job(waiting[-1]).state.is_final:
                waiting.pop()
            return not waiting

        return self._store.wait_for(all_ended, timeout)

    def stop_all(self, timeout: float) -> None:
        job_ids = [job.id for job in self.live_jobs()]
        self.cancel(job_ids)
        self.wait(job_ids, timeout)

    def wait_for_clean_up(self, timeout: float) -> None:
        self._store.wait_for(lambda: all(job.released for job in self.jobs() if job.state.is_final), timeout)

    def log_text(self, job_id: str, limit: int = logs.LOG_LIMIT, *, live: bool = True) -> str:
        """The head and tail of the output, then the notes. With `live`, this may wait for the backend."""
        job, path = self.job(job_id), self.home.log_path(job_id)
        read: Callable[[int, int], logs.LogPart] = partial(logs.read_part, path)
        try:
            if live and not job.state.is_final:
                read = partial(self.backend(job.spec.backend).read_log, job)
            output = logs.head_and_tail(read, limit, path)
        except (ControllerError, OSError) as error:
            output = f"{logs.PREFIX}The output cannot be read just now: {logs.printable(str(error))}\n"
        return logs.with_notes(output, job)

    def _context(self, name: str) -> BackendContext:
        folder = self.home.backend_folder(name)
        folder.mkdir(parents=True, exist_ok=True)
        return BackendContext(
            name=name,
            controller_id=self.id,
            folder=folder,
            log_path=self.home.log_path,
            record=self._store.apply,
            job=self._store.get_or_stand_in,
            live_jobs=self._store.live,
            wake=partial(self._manager.wake, name),
            secrets=self._secrets,
            own_secrets=self._held_secrets.of,
            closing=self.closing,
            workspace=self.workspaces.use,
        )

    def _bring_left_results(self, jobs: Sequence[Job]) -> None:
        """Nothing says which files a step reads, so it gets all that its backend does not have."""
        spec = jobs[0].spec

        def waiting() -> list[Job]:
            return [job for job in jobs if self.job(job.id).state is State.SUBMITTING]

        def show(progress: str) -> None:
            reason = f"Fetching the results that were left on a cluster: {progress}"
            self._store.apply([Report(job.id, Event.WAITING, reason) for job in waiting()])

        if waiting():
            RemoteResultFetcher(
                workspace=Path(spec.workspace),
                backends=self.configured_backend,
                abandoned=lambda: self.closing.is_set() or not waiting(),
                progress=show,
            ).bring_for(spec.backend)

    def _serve_requests(self) -> None:
        """Carry out what other processes left in the journal, so that states keep their one writer."""
        if requests := self._journal.requests():
            known = {job.id for job in self.jobs()}
            asked = [(job_id, event) for _, job_id, event in requests if job_id in known]
            self.cancel(job_id for job_id, event in asked if event is Event.CANCEL)
            self.settle(job_id for job_id, event in asked if event is Event.SETTLE)
            for job in (self.job(job_id) for job_id, event in asked if event is Event.FETCH):
                if job.state.is_final and job.progress.unfetched:
                    self.fetch(job.id)
            self._journal.drop_requests(up_to=requests[-1][0])
        self._stop_hopeless()

    def _stop_hopeless(self) -> None:
        """Oldest first, so that a whole chain of waiting jobs ends at once."""
        for job in self._store.held_back():
            if ended := [other for other in self._store.awaited_by(job) if other.state.is_final]:
                reason = f"It comes after the step {ended[0].label}, which did not finish."
                self._store.apply([Report(job.id, Event.CANCEL, reason)])
