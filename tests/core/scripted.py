"""A backend that does what a test tells it, and a controller around it."""

from collections import defaultdict
from contextlib import ExitStack

from lab.waiting import wait_until

from job_controller.backend import Backend, BackendSettings, Event, JobProgress, JobSpec, LogPart, Report
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.toolkit import Backoff

TIMEOUT = 30


class Script:
    """Jobs end at once, except those named "endless". `before[method]` runs first, and may block or raise."""

    def __init__(self, folder, monkeypatch):
        self.folder = folder
        self.before = {}
        self.calls = defaultdict(list)
        self.cancelled = set()
        self.opened = ExitStack()
        monkeypatch.setattr("job_controller.core.controller.backend_class", lambda _: self._backend)
        monkeypatch.setattr("job_controller.core.controller.REQUEST_INTERVAL", 0.01)
        monkeypatch.setattr("job_controller.core.manager.OBSERVE_INTERVAL", 0.01)
        monkeypatch.setattr("job_controller.core.manager.RETRY", Backoff(0.001, 10))

    def controller(self, *, max_jobs=None, backends=("one", "two"), **settings):
        entries = dict.fromkeys(backends, BackendSettings(type="scripted", max_jobs=max_jobs))
        config = Config(backends=entries, workspace_roots=[self.folder / "workspaces"], **settings)
        return self.opened.enter_context(Controller(config, Home(self.folder / "home")))

    def workspace(self, name="main"):
        path = self.folder / "workspaces" / name
        path.mkdir(parents=True, exist_ok=True)
        return path

    def spec(self, name="quick", workspace="main", backend=""):
        path = str(self.workspace(workspace))
        return JobSpec(name=name, workspace=path, image="image", command="true", backend=backend)

    def fail(self, method, error, times=float("inf")):
        def raise_error(jobs):
            nonlocal times
            times -= 1
            if times >= 0:
                raise error

        self.before[method] = raise_error

    def called(self, method, jobs):
        self.calls[method].extend(job.id for job in jobs)
        self.before.get(method, lambda jobs: None)(jobs)

    def _backend(self, settings, context):
        backend = ScriptedBackend(settings, context)
        backend.script = self
        return backend


class ScriptedBackend(Backend):
    script: Script

    def validate(self, spec):
        self.script.before.get("validate", lambda spec: None)(spec)
        return ()

    def submit(self, jobs):
        for job in jobs:
            self.script.called("submit", [job])
            yield Report(job.id, Event.STARTED, progress=JobProgress(backend_job_id=f"scripted-{job.id}"))

    def observe(self, jobs):
        self.script.called("observe", jobs)
        ended = (job for job in jobs if job.spec.name != "endless" or job.id in self.script.cancelled)
        return [Report(job.id, Event.ENDED) for job in ended]

    def collect(self, jobs):
        self.script.called("collect", jobs)
        for job in jobs:
            self.context.log_path(job.id).write_text("<b>whole</b> output\n")
            yield Report(job.id, Event.SUCCEEDED, progress=JobProgress(exit_code=0, unfetched=False))

    def cancel(self, jobs):
        self.script.called("cancel", jobs)
        self.script.cancelled.update(job.id for job in jobs)

    def read_log(self, job, offset, length):
        self.script.called("read_log", [job])
        return LogPart(b"live output\n", 12)

    def release(self, jobs):
        self.script.called("release", jobs)


def reaches(controller, job_id, state):
    wait_until(lambda: controller.job(job_id).state == state, f"the job to be {state}", TIMEOUT)
    return controller.job(job_id)
