"""Finds a runtime that really runs an image, by trying."""

import json
import os
import re
import shlex
import shutil
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from job_controller.backend import ControllerError, TransientError
from job_controller.staging import remove_tree
from job_controller.toolkit import folder_name
from job_controller_agent.files import sif
from job_controller_agent.files.disks import first_line
from job_controller_local.programs import run_to_end
from job_controller_local.runtimes import Apptainer, Engine, Host, Runtime
from job_controller_local.step_folder import StepFolder

RUNTIMES = ("apptainer", "singularity", "podman", "docker")
HOST_CURE = (
    "To run steps on this machine without their images, give the backend `runtime: none`, "
    "as in this config: `backends: {local: {type: local, runtime: none}}`."
)
QUESTION_SECONDS = 15
TRIAL_SECONDS = 120
PULL_SECONDS = 1800


class _Unusable(Exception):
    """This runtime cannot run this image."""


def find_bash() -> str:
    if bash := shutil.which("bash") or shutil.which("bash", path=os.defpath):
        return bash
    raise ControllerError("The local backend needs bash, which is not on the PATH. Install it.")


def _entrypoint(config: str) -> str:
    with suppress(ValueError):
        first, default = (shlex.join(json.loads(config).get(key) or ()) for key in ("Entrypoint", "Cmd"))
        return f'[ $# -gt 0 ] || set -- {default}; set -- {first} "$@"'
    return ""


class Runtimes:
    """Remembers the runtime of each image. One that found none is tried again for the next step."""

    def __init__(self, wanted: str, folder: Path) -> None:
        self._wanted = wanted
        self._folder = folder
        self._found: dict[str, Runtime] = {}
        self._locks: dict[str, threading.Lock] = {}

    def is_quick(self, image: str) -> bool:
        return self._wanted == "none" or not image or image in self._found

    def for_image(self, image: str, give_up: Callable[[], bool]) -> Runtime:
        with self._locks.setdefault(image, threading.Lock()):
            if image not in self._found:
                self._found[image] = self._choose(_Probe(image, self._folder, give_up))
            return self._found[image]

    def _choose(self, probe: "_Probe") -> Runtime:
        if not probe.image:
            return Host(program=find_bash(), note="This step has no image, so it runs with no container.")
        if self._wanted == "none":
            note = f"This step runs on the host, not in the image {probe.image}: `runtime: none` is set."
            return Host(program=find_bash(), note=note, entrypoint=":")
        problems = []
        for name in filter(shutil.which, RUNTIMES) if self._wanted == "auto" else [self._wanted]:
            try:
                return probe.attempt(name)
            except _Unusable as error:
                problems.append(f"{name}: {error}")
        if not problems:
            raise ControllerError(
                f"The image {probe.image} needs Apptainer, Singularity, Podman or Docker. "
                f"Install one of them. {HOST_CURE}"
            )
        raise ControllerError(
            f"The image {probe.image} cannot be run ({'; '.join(problems)}). "
            f"Check its name and that it has bash, or replace it in `image_map`. {HOST_CURE}"
        )


@dataclass(frozen=True)
class _Probe:
    image: str
    folder: Path
    give_up: Callable[[], bool]

    def attempt(self, name: str) -> Runtime:
        program = shutil.which(name)
        if program is None:
            raise _Unusable("it is not on the PATH")
        program = os.path.abspath(program)
        runtime = self._engine(program) if name in ("podman", "docker") else self._apptainer(program)
        return replace(runtime, note=f"This step runs in the image {self.image}, with {name}.")

    def _engine(self, program: str) -> Runtime:
        if os.path.isabs(self.image):
            raise _Unusable("only Apptainer and Singularity run a file or a folder")
        image = self.image.removeprefix("docker://")
        self._run([program, "info"], QUESTION_SECONDS)
        inspect = [program, "image", "inspect", "--format", "{{.Config.WorkingDir}}", image]
        try:
            workdir = self._run(inspect, QUESTION_SECONDS)
        except _Unusable:
            self._run([program, "pull", "--quiet", image], PULL_SECONDS)
            workdir = self._run(inspect, QUESTION_SECONDS)
        image_id = self._run([*inspect[:4], "{{.Id}}", image], QUESTION_SECONDS).strip()
        engine = Engine(program=program, image=image, image_workdir=workdir.strip(), image_id=image_id)
        config = self._run([*inspect[:4], "{{json .Config}}", image], QUESTION_SECONDS)
        return self._tried(replace(engine, entrypoint=_entrypoint(config)))

    def _apptainer(self, program: str) -> Runtime:
        path = self.image if os.path.isabs(self.image) else self._pulled(program)
        if not os.path.exists(path):
            raise _Unusable("there is no such file or folder")
        if os.path.isdir(path):
            return self._tried(Apptainer(program=program, image=path))
        runtime = Apptainer(program=program, image=path, image_workdir=self._sif_workdir(program, path))
        try:
            return self._tried(runtime)
        except _Unusable:
            # Without /dev/fuse, an unprivileged Apptainer cannot mount a SIF file. SingularityCE lacks the
            # option that unpacks it, and its usage text would hide the real error.
            if "--unsquash" not in self._run([program, "exec", "--help"], QUESTION_SECONDS):
                raise
            return self._tried(replace(runtime, unsquash=True))

    def _pulled(self, program: str) -> str:
        path = self.folder / "images" / f"{folder_name(self.image)}.sif"
        path.parent.mkdir(exist_ok=True)
        draft, pulled = path.with_suffix(".part"), path.with_suffix(".digest")
        source = self.image if "://" in self.image else f"docker://{self.image}"
        digest = self._digest(program, draft, source) if source.startswith("docker://") else ""
        if not path.exists() or digest not in ("", first_line(str(pulled))):
            self._run([program, "--quiet", "pull", "--force", str(draft), source], PULL_SECONDS)
            draft.rename(path)
            pulled.write_text(f"{digest}\n")
        return str(path)

    def _digest(self, program: str, draft: Path, source: str) -> str:
        """Empty if the registry cannot be asked. Then every run uses the image that is here."""
        command, environment = sif.digest_question(program, source, str(draft))
        with suppress(_Unusable):
            return sif.digest_in(self._run(command, QUESTION_SECONDS, environment, wants_errors=True))
        return ""

    def _sif_workdir(self, program: str, path: str) -> str:
        with suppress(_Unusable):
            found = sif.workdir_as_json(program, path, lambda x: self._run(x, QUESTION_SECONDS).encode())
            return sif.workdir_in(found)
        return ""

    def _tried(self, runtime: Runtime) -> Runtime:
        """Start it as a step is started, and see that a file written inside arrives."""
        step = StepFolder(self.folder / "trials" / str(uuid.uuid4()))
        workspace = step.path / "workspace"
        try:
            step.write_input(': >"$PROOF"', {"PROOF": str(workspace / "proof")}, {})
            workspace.mkdir()
            launch = runtime.launch(step, str(workspace), str(workspace), {})
            self._run(launch.arguments, TRIAL_SECONDS, launch.environment)
            if not (workspace / "proof").exists():
                raise _Unusable("its containers do not share this machine's files")
        finally:
            remove_tree(step.path)
        return runtime

    def _run(
        self,
        arguments: Sequence[str],
        seconds: float,
        environment: Mapping[str, str] | None = None,
        *,
        wants_errors: bool = False,
    ) -> str:
        deadline = time.monotonic() + seconds

        def check_patience() -> None:
            if self.give_up():
                raise TransientError(f"Preparing the image {self.image} was interrupted.")
            if time.monotonic() > deadline:
                raise _Unusable(f"it gave no answer within {seconds:g} s")

        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            try:
                code = run_to_end(arguments, check_patience, stdout=output, stderr=errors, env=environment)
            except OSError as error:
                raise _Unusable(f"it does not start: {error.strerror}") from error
            output.seek(0)
            errors.seek(0)
            answer, complaint = (file.read().decode(errors="replace") for file in (output, errors))
        if wants_errors:
            return complaint
        if code:
            words = re.sub(r"\x1b\[[0-9;]*m", "", complaint.strip() or answer).split()
            raise _Unusable(" ".join(words)[-400:].rstrip(".") or f"it exited with code {code}")
        return answer
