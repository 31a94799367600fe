"""The Backend interface, over supervised processes on this machine."""

import logging
import os
import re
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import Field

from job_controller.backend import (
    CANCELLED,
    Backend,
    BackendContext,
    BackendSettings,
    ControllerError,
    Event,
    Job,
    JobProgress,
    JobSpec,
    Report,
    State,
    TransientError,
)
from job_controller.conda import activated
from job_controller.set_up import Diagnosis, Finding, Inspector, Sighting, Trial
from job_controller.staging import quiet_scanner, remove_tree
from job_controller.toolkit import (
    ENTRYPOINT_VARIABLE,
    ClusterFolder,
    RepeatLog,
    describe_exit,
    grouped,
    image_path,
    mapped_image,
)
from job_controller_agent.files.walking import change_times
from job_controller_local import folders
from job_controller_local.environments import Environments, LocalUpkeep
from job_controller_local.probing import HOST_CURE, RUNTIMES, Runtimes, find_bash
from job_controller_local.runtimes import SECRETS_PATH, Host, Runtime, file_identity
from job_controller_local.step_folder import StepFolder

_UNSUPPORTED_OPTIONS = ("kerberos", "voms_proxy", "rucio", "cvmfs_mounts")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

logger = logging.getLogger(__name__)


class LocalSettings(BackendSettings):
    max_jobs: int | None = Field(
        default_factory=lambda: max(8, os.cpu_count() or 1),
        ge=1,
        description="Steps that run at once; the rest wait.",
    )
    runtime: Literal["auto", "apptainer", "singularity", "podman", "docker", "none"] = Field(
        "auto", description="`auto` takes the first that can run the image. `none` is the host."
    )
    image_map: dict[str, str] = Field(
        {}, description="From an image's name to a .sif file, an unpacked folder or another name."
    )

    @property
    def uses_images(self) -> bool:
        return self.runtime != "none"

    def surroundings(self, image: str) -> Mapping[str, str]:
        mapped = mapped_image(image, self.image_map)
        return {"image_map": mapped} if self.uses_images and mapped != image else {}


class LocalBackend(Backend, Diagnosis, Inspector, LocalUpkeep):
    settings_type = LocalSettings
    features = ("no_container", "setup", "cluster_folders", "secrets", "conda")
    settings: LocalSettings

    def __init__(self, settings: LocalSettings, context: BackendContext) -> None:
        super().__init__(settings, context)
        self._runtimes = Runtimes(settings.runtime, context.folder.absolute())
        self._environments = Environments()
        self._lock = threading.RLock()
        self._watched: set[str] = set()
        self._problems = RepeatLog(logger, f"{context.name}, waiting for a step")

    def validate(self, spec: JobSpec) -> Sequence[str]:
        return [
            f"The local backend ignores {name}: the step runs without it."
            for name in _UNSUPPORTED_OPTIONS
            if spec.options.get(name) not in (None, False, "", "false", "[]", [])
        ]

    def check(self) -> None:
        find_bash()
        runtime = self.settings.runtime
        if runtime not in ("auto", "none") and not shutil.which(runtime):
            raise ControllerError(f"{runtime} is not on the PATH. Install it, or change `runtime`.")

    @classmethod
    def diagnose(cls, settings: BackendSettings, trial: Trial) -> Iterator[Finding]:
        assert isinstance(settings, LocalSettings)
        trial.check()
        yield Finding.of("job", lambda: _on_host(settings, trial))
        installed = ", ".join(filter(shutil.which, RUNTIMES))
        if settings.runtime == "none":
            yield Finding("container", "skipped", "With `runtime: none`, steps run on the host.")
        elif image := trial.image or next(iter(settings.image_map), None):
            yield Finding.of("container", lambda: " ".join(trial.run_step(settings, image).notes))
        elif installed:
            yield Finding("container", "skipped", f"Found {installed}, but no image to try. Give --image.")
        else:
            lack = f"None of {', '.join(RUNTIMES)} is installed, so a step with an image fails. {HOST_CURE}"
            yield Finding("container", "skipped", lack)

    def list_files(self, pattern: str, *, deep: bool, limit: int) -> Mapping[str, str]:
        return folders.list_files(pattern, deep=deep, limit=limit)

    def has_same_image(self, job: Job) -> bool:
        image, ran = self._image(job.spec), job.progress.image or ""
        if os.path.isabs(image):
            is_edited = os.path.isdir(image) and max(change_times(image)) > job.times[State.ACCEPTED]
            return ran == file_identity(image) and not is_edited
        return ran == self._runtimes.for_image(image, self.context.closing.is_set).identity

    def build_environments(self, spec: JobSpec, say: Callable[[str], None]) -> None:
        if spec.conda:
            self._environments.get(spec.conda, say, self.context.closing.is_set)

    def submit(self, jobs: Sequence[Job]) -> Iterable[Report]:
        by_start = grouped(jobs, lambda job: self._folder(job).was_started())
        for job in by_start[True]:
            yield Report(job.id, Event.STARTED, progress=JobProgress(backend_job_id=job.id))
        by_image = grouped(by_start[False], lambda job: self._image(job.spec))
        for image in sorted(by_image, key=lambda image: not self._runtimes.is_quick(image)):
            yield from self._start_all(image, by_image[image])

    def observe(self, jobs: Sequence[Job]) -> Iterable[Report]:
        for job in jobs:
            if self._folder(job).is_alive():
                self._watch(job)
            else:
                yield Report(job.id, Event.ENDED)

    def inspect(self, jobs: Sequence[Job], folder: Path) -> Mapping[str, Sighting]:
        return {job.id: _status(job, StepFolder.of(job.id, folder)) for job in jobs}

    def collect(self, jobs: Sequence[Job]) -> Iterable[Report]:
        for job in jobs:
            if observation := self._folder(job).observation():
                observation.store(self.context.log_path(job.id))
        return [_outcome(job, self._folder(job)) for job in jobs]

    def cancel(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._folder(job).cancel()

    def release(self, jobs: Sequence[Job]) -> None:
        paths = [self._folder(job).path for job in jobs]
        if left := [path for path in paths if not remove_tree(path)]:
            raise TransientError(f"Cannot remove {left[0]} yet.")

    def _folder(self, job: Job) -> StepFolder:
        return StepFolder.of(job.id, self.context.folder)

    def _image(self, spec: JobSpec) -> str:
        """A name, an absolute path, or nothing."""
        if not spec.image:
            return ""
        image = mapped_image(spec.image, self.settings.image_map)
        return os.path.expanduser(image_path(image, spec.workspace) or image)

    def _is_wanted(self, job: Job) -> bool:
        return not self.context.closing.is_set() and self.context.job(job.id).state is State.SUBMITTING

    def _start_all(self, image: str, jobs: Sequence[Job]) -> Iterator[Report]:
        if not self._runtimes.is_quick(image):
            self.context.record([Report(job.id, Event.WAITING, f"Preparing {image}.") for job in jobs])
        try:
            runtime = self._runtimes.for_image(image, give_up=lambda: not any(map(self._is_wanted, jobs)))
        except TransientError:
            return
        except ControllerError as error:
            yield from (Report(job.id, Event.FAILED, str(error)) for job in jobs)
            return
        # First, so that no crash can leave a step on the host with a log that does not say so.
        is_unused = bool(image) and isinstance(runtime, Host)
        place = JobProgress(image_unused=is_unused, image=runtime.identity or None, node=socket.gethostname())
        reports = [Report(job.id, Event.WAITING, notes=[runtime.note], progress=place) for job in jobs]
        self.context.record(reports)
        for job in filter(self._is_wanted, jobs):
            try:
                yield self._start(job, runtime)
            except TransientError:
                raise
            except ControllerError as error:
                yield Report(job.id, Event.FAILED, str(error))
            except BlockingIOError as error:
                raise TransientError(f"This machine can start no more processes: {error}.") from error
            except OSError as error:
                reason = f"Cannot start the step: {error}. Check the workspace and state_dir."
                yield Report(job.id, Event.FAILED, reason)

    def _start(self, job: Job, runtime: Runtime) -> Report:
        spec, folder, secrets = job.spec, self._folder(job), self.context.secrets_of(job)
        # bash would refuse any other name with a message that shows the value.
        variables = {name: value for name, value in secrets.env.items() if _VARIABLE_NAME.fullmatch(name)}
        left_out = secrets.env.keys() - variables
        notes = [f"The secret {name!r} is left out: it is no variable name." for name in left_out]
        files = {} if isinstance(runtime, Host) else secrets.files
        if secrets.files and not files:
            notes.append(f"On the host, the secret files are not at {SECRETS_PATH}.")
        mounted = folders.mounted_folders(spec, str(self.context.folder))
        if isinstance(runtime, Host) and not all(each.is_writable for each in mounted.values()):
            notes.append("With no container, nothing keeps the step from writing in its cluster_folders.")
        mounted |= {
            place: ClusterFolder(os.path.realpath(place), False) for place in spec.outside_inputs["mounts"]
        }
        if second := spec.second_mount:
            mounted = {**mounted, second[1]: ClusterFolder(f"{spec.workspace}/{second[0]}", is_writable=True)}
        if spec.conda:
            say = cache(lambda text: self.context.record([Report(job.id, Event.WAITING, text)]))
            found = self._environments.get(spec.conda, say, lambda: not self._is_wanted(job), (folder.path,))
            mounted = {found.prefix: ClusterFolder(os.path.realpath(found.prefix), False), **mounted}
            spec = activated(spec, {"conda": found})
            notes += filter(None, [found.note])
        workdir = os.path.join(spec.workspace, spec.workdir) if spec.workdir else spec.workspace
        environment = spec.environment
        if confinement := spec.confinement:
            runtime = replace(runtime, is_offline=confinement["is_offline"])
            environment[ENTRYPOINT_VARIABLE] = runtime.entrypoint
            if confinement["writes_only_workdir"]:
                mounted[spec.workspace] = ClusterFolder(spec.workspace, is_writable=False)
                mounted[workdir] = ClusterFolder(workdir, is_writable=True)
        with self._lock:
            if not folder.was_started():
                os.stat(spec.workspace)  # a workspace that has gone must not be made anew
                os.makedirs(workdir, exist_ok=True)
                folder.write_input(spec.script, environment, files, spec.umask)
                launch = runtime.launch(folder, spec.workspace, workdir, mounted)
                if spec.umask is not None:  # no client of the API resumes
                    folder.ask_to_observe(spec.workspace, quiet_scanner(spec.workspace).folders())
                log = self.context.log_path(job.id).absolute()
                self._watch(job, folder.start(launch, log, variables, masked=spec.secrets))
        return Report(job.id, Event.STARTED, progress=JobProgress(backend_job_id=job.id), notes=notes)

    def _watch(self, job: Job, supervisor: "subprocess.Popen[bytes] | None" = None) -> None:
        def wake_at_end() -> None:
            try:
                if supervisor:
                    supervisor.wait()
                self._folder(job).wait()
            except Exception as error:
                self._problems.failed(repr(error), trace=error)
                return  # the next `observe` looks at the step, and watches it again
            finally:
                self._watched.discard(job.id)
            self.context.wake()

        with self._lock:
            if supervisor or job.id not in self._watched:
                self._watched.add(job.id)
                threading.Thread(target=wake_at_end, name=f"step {job.id}", daemon=True).start()


def _on_host(settings: LocalSettings, trial: Trial) -> str:
    trial.run_step(settings.model_copy(update={"runtime": "none"}), "none")
    return "A step ran on this machine, and read and wrote its workspace."


def _status(job: Job, folder: StepFolder) -> Sighting:
    if folder.is_alive():
        return Sighting("running")
    if job.state is State.SUBMITTING and not folder.was_started():
        return Sighting.unsubmitted()
    outcome = _outcome(job, folder)
    succeeded = outcome.event is Event.SUCCEEDED
    return Sighting("ended", outcome.reason, succeeded=succeeded, ended_at=folder.ended_at())


def _outcome(job: Job, folder: StepFolder) -> Report:
    progress, cancelled = folder.measurements(), folder.was_cancelled()
    if progress.exit_code is None:
        errors = folder.supervisor_errors()
        cause = f"It said: {errors}" if errors else "It was killed, or the machine restarted."
        lost = f"The step's supervisor ended without an exit code. {cause} Run the step again."
        return Report(job.id, Event.FAILED, CANCELLED if cancelled else lost)
    reason = describe_exit(progress.exit_code) if progress.exit_code or cancelled else ""
    if cancelled:
        reason = f"{CANCELLED} {reason}"
    event = Event.FAILED if reason else Event.SUCCEEDED
    return Report(job.id, event, reason, notes=folder.notes(), progress=progress)
