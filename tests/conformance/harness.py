"""A controller with one backend, and short ways to drive it."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.waiting import wait_until

from job_controller.backend import Job, JobSpec, Secrets
from job_controller.config.file import parse_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home

BACKEND = "tested"
TIMEOUT = 120

_OTHER_PROCESS = """
import json, sys
from job_controller.backend import JobSpec
from job_controller.config.file import parse_config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home

data, spec = map(json.loads, sys.argv[1:])
config = parse_config(data)
with Controller(config, Home.of_serve(config.state_dir)) as controller:
    job = controller.submit(JobSpec(**spec))
    while "marker-1" not in controller.log_text(job.id) and not controller.wait([job.id], 0.05):
        pass
    print(job.id, flush=True)
    sys.stdin.read()
"""


@dataclass
class Target:
    settings: dict[str, Any]
    """The backend's entry in the config."""
    workspace: Path
    image: str = "docker.io/library/bash:5"
    """Has bash and busybox."""
    containers: bool = True
    programs: Path | None = None
    packages: Path | None = None
    """Folders to put on PATH and on Python's path."""
    timeout: float = TIMEOUT
    """Seconds to wait for anything."""


class Harness:
    def __init__(self, target: Target, state_dir: Path, monkeypatch) -> None:
        self.target = target
        self.workspace = target.workspace
        self.timeout = target.timeout
        self.state_dir = state_dir
        self.secrets = Secrets()
        self._controller: Controller | None = None
        if target.programs:
            monkeypatch.setenv("PATH", str(target.programs), prepend=os.pathsep)
        if target.packages:
            monkeypatch.syspath_prepend(target.packages)
            monkeypatch.setenv("PYTHONPATH", str(target.packages), prepend=os.pathsep)

    def __enter__(self) -> "Harness":
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            left = [job.id for job in self.controller.live_jobs()]
            self.controller.cancel(left)
            self.controller.wait(left, self.timeout)
        finally:
            self.close()

    @property
    def controller(self) -> Controller:
        if self._controller is None:
            self.open().start()
        return self._controller

    def open(self, **settings: Any) -> Controller:
        """A controller whose manager is not started yet."""
        config = parse_config(self._config(settings))
        self._controller = Controller(config, Home.of_serve(self.state_dir), lambda: self.secrets)
        return self._controller

    def close(self) -> None:
        if self._controller:
            self._controller.close()
        self._controller = None

    def spec(self, command: str, **fields: Any) -> JobSpec:
        return JobSpec(**self._fields(command) | fields)

    def submit(self, command: str, **fields: Any) -> Job:
        return self.controller.submit(self.spec(command, **fields))

    def ended(self, job: Job | str) -> Job:
        job_id = job if isinstance(job, str) else job.id
        assert self.controller.wait([job_id], self.timeout), self.controller.job(job_id)
        return self.controller.job(job_id)

    def finished(self, job: Job | str) -> Job:
        job = self.ended(job)
        assert job.state == "finished", self.log(job)
        return job

    def run(self, command: str, **fields: Any) -> Job:
        return self.finished(self.submit(command, **fields))

    def log(self, job: Job) -> str:
        return self.controller.log_text(job.id)

    def output(self, job: Job) -> bytes:
        return self.controller.home.log_path(job.id).read_bytes()

    def wait_for_log(self, job: Job, text: str) -> None:
        def seen() -> bool:
            ended = self.controller.job(job.id).state.is_final
            log = self.log(job)
            assert text in log or not ended, log
            return text in log

        wait_until(seen, f"{text!r} in the log", self.timeout)

    def submit_and_be_killed(self, command: str) -> str:
        """Another process submits the command, and gets SIGKILL once the log shows "marker-1"."""
        arguments = [json.dumps(self._config({})), json.dumps(self._fields(command))]
        with subprocess.Popen(
            [sys.executable, "-c", _OTHER_PROCESS, *arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                return process.stdout.readline().strip()
            finally:
                process.kill()

    def _config(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {"state_dir": str(self.state_dir), "backends": {BACKEND: self.target.settings | settings}}

    def _fields(self, command: str) -> dict[str, Any]:
        return {
            "name": "step",
            "workspace": str(self.workspace),
            "image": self.target.image,
            "command": command,
            "workflow_uuid": "conformance",
        }
