"""Examines a backend, with controllers and workspaces that are thrown away afterwards."""

import os
import shlex
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from job_controller.backend import BackendSettings, ControllerError, Job, JobSpec, State
from job_controller.config.file import Config
from job_controller.core.controller import Controller
from job_controller.core.homes import Home
from job_controller.core.registry import backend_class
from job_controller.errors import os_errors_as
from job_controller.runs.workspaces import fresh_folder
from job_controller.set_up import Diagnosis, Finding, Trial
from job_controller_agent.files.removal import remove_tree

CANCEL_SECONDS = 45


def examine(config: Config, name: str, image: str | None, timeout: float) -> Iterator[Finding]:
    settings, trial = config.backends[name], _Trial(config, name, image, timeout)
    yield Finding.of("state_dir", lambda: _writable(config.state_dir))
    try:
        if issubclass(backend := backend_class(settings.type), Diagnosis):
            yield from backend.diagnose(settings, trial)
        else:
            trial.check()
            yield Finding("set-up", "ok", "The backend's own check passes. No job was run.")
    except ControllerError as error:
        yield Finding("set-up", "failed", str(error))


def _writable(state_dir: Path) -> str:
    nearest = next(path for path in (state_dir, *state_dir.absolute().parents) if os.path.lexists(path))
    with os_errors_as(f"Cannot write in {nearest}", "Set state_dir to a folder of your own."):
        tempfile.TemporaryFile(dir=nearest).close()
    return f"{state_dir} can be written."


class _Trial(Trial):
    def __init__(self, config: Config, name: str, image: str | None, timeout: float) -> None:
        self.image, self.timeout = image, timeout
        self._config, self._name = config, name
        self._deadline = time.monotonic() + timeout

    def seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def check(self) -> None:
        with self._controller(self._config.backends[self._name]) as controller:
            controller.backend(self._name).check()

    def run_step(self, settings: BackendSettings, image: str) -> Job:
        workspace = fresh_folder(self._config, Path("job-controller"), "doctor")  # where `run` would put one
        with ExitStack() as held:
            held.callback(remove_tree, workspace)
            with os_errors_as(f"Cannot make the workspace {workspace}", "Check workspace_roots."):
                workspace.mkdir(parents=True)
                (workspace / "question").write_text(f"{uuid.uuid4()}\n")
            controller = held.enter_context(self._controller(settings))
            command = f'cd {shlex.quote(str(workspace))} && echo "$(<question)" >answer'
            spec = JobSpec(
                name="doctor", workspace=str(workspace), image=image, command=command, backend=self._name
            )
            job_id = controller.submit(spec).id
            try:
                controller.wait([job_id], self.seconds_left())
                job = controller.job(job_id)
            finally:
                controller.cancel([job_id])
                is_gone = controller.wait([job_id], CANCEL_SECONDS)
            if not job.state.is_final:
                fate = "It was cancelled" if is_gone else f"Cancelling it ({job_id}) was not confirmed"
                raise ControllerError(
                    f"The job was still {job.state.status} after {self.timeout:g} s. {job.reason} {fate}. "
                    "If it only needs longer, raise --timeout."
                )
            if job.state is not State.FINISHED:
                raise ControllerError(controller.log_text(job_id, 2000).strip())
            answer = workspace / "answer"
            if not answer.is_file() or answer.read_bytes() != (workspace / "question").read_bytes():
                raise ControllerError(
                    f"The job finished, but what it wrote is not in {workspace}. "
                    "Set workspace_roots to storage that the backend shares with this machine."
                )
            return job

    @contextmanager
    def _controller(self, settings: BackendSettings) -> Iterator[Controller]:
        config = self._config.model_copy(update={"backends": {self._name: settings}})
        with (
            tempfile.TemporaryDirectory(prefix="job-controller-doctor-", ignore_cleanup_errors=True) as home,
            Controller(config, Home(Path(home))) as controller,
        ):
            yield controller
