"""The command line that starts a step, for each place where one can run."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from job_controller.toolkit import ClusterFolder
from job_controller_local.step_folder import Launch, StepFolder

SECRETS_PATH = "/etc/reana/secrets"
_INPUT_PATH = "/.job-controller-step"
_HOST_VARIABLES = ("PATH", "HOME", "USER", "LOGNAME", "TMPDIR", "TZ", "LANG", "LANGUAGE")
_APPTAINER_VARIABLES = ("APPTAINER_TMPDIR", "SINGULARITY_TMPDIR", "XDG_RUNTIME_DIR")
_ENGINE_VARIABLES = ("DOCKER_", "CONTAINER_", "CONTAINERS_", "XDG_", "DBUS_", "SSH_AUTH_SOCK")

Folders = Mapping[str, ClusterFolder]
"""By the path at which the step sees each."""


@dataclass(frozen=True, kw_only=True)
class Runtime(ABC):
    program: str
    image: str = ""
    image_workdir: str = ""
    """Empty where it is not known."""
    note: str = ""
    """For the step's log."""
    image_id: str = ""
    entrypoint: str = ""
    """For `ENTRYPOINT_VARIABLE`."""
    is_offline: bool = False

    @property
    def identity(self) -> str:
        """Differs when the image does. Empty where that cannot be told."""
        return file_identity(self.image) or (self.image_id and f"{self.image} {self.image_id}")

    @abstractmethod
    def launch(self, folder: StepFolder, workspace: str, workdir: str, data: Folders) -> Launch: ...

    def _step_arguments(self, input_path: str, workdir: str) -> list[str]:
        return [f"{input_path}/step.sh", input_path, self.image_workdir, workdir]


class Host(Runtime):
    def launch(self, folder: StepFolder, workspace: str, workdir: str, data: Folders) -> Launch:
        return Launch([self.program, *self._step_arguments(str(folder.input), workdir)], _kept_variables())


@dataclass(frozen=True, kw_only=True)
class Apptainer(Runtime):
    """Singularity takes the same arguments."""

    unsquash: bool = False

    def launch(self, folder: StepFolder, workspace: str, workdir: str, data: Folders) -> Launch:
        arguments = [self.program, "--quiet", "exec", "--contain", "--cleanenv", "--pid", "--pwd", "/"]
        # With --contain alone, /tmp is a few megabytes of memory.
        arguments += ["--workdir", str(folder.scratch)]
        if os.geteuid() == 0:
            arguments.append("--no-privs")
        arguments += ["--net", "--network", "none"] * self.is_offline
        if self.unsquash:
            arguments.append("--unsquash")
        arguments += [*_mounts(folder, workspace, data), self.image, "bash"]
        arguments += self._step_arguments(_INPUT_PATH, workdir)
        return Launch(arguments, _kept_variables(*_APPTAINER_VARIABLES))


class Engine(Runtime):
    """Docker or Podman."""

    def launch(self, folder: StepFolder, workspace: str, workdir: str, data: Folders) -> Launch:
        container = f"job-controller-{folder.path.name}"
        # Results must belong to the user, who is root inside a rootless Podman container.
        user = "0:0" if Path(self.program).name == "podman" else f"{os.getuid()}:{os.getgid()}"
        arguments = [self.program, "run", "--rm", "--init", "--interactive", "--name", container]
        arguments += ["--network", "none"] * self.is_offline
        arguments += ["--user", user, *_mounts(folder, workspace, data), "--entrypoint", "bash", self.image]
        arguments += self._step_arguments(_INPUT_PATH, workdir)
        return Launch(arguments, _kept_variables(*_ENGINE_VARIABLES), self.program, container)


def file_identity(image: str) -> str:
    if not (os.path.isabs(image) and os.path.exists(image)):
        return ""
    return f"{os.path.realpath(image)} {os.path.getsize(image)} {os.stat(image).st_mtime_ns}"


def _mounts(folder: StepFolder, workspace: str, data: Folders) -> list[str]:
    """`data` may have the workspace itself, and folders in it."""
    folders = {workspace: ClusterFolder(workspace, is_writable=True), **data}
    mounts = [_mount(real.path, path, real.is_writable) for path, real in sorted(folders.items())]
    mounts.append(_mount(str(folder.input), _INPUT_PATH))
    if any(folder.secrets.iterdir()):
        mounts.append(_mount(str(folder.secrets), SECRETS_PATH))
    return [word for mount in mounts for word in ("--mount", mount)]


def _mount(source: str, destination: str, is_writable: bool = False) -> str:
    """A line of CSV, which unlike --bind and --volume can hold commas and colons."""
    access = () if is_writable else ("readonly",)
    fields = ("type=bind", f"source={source}", f"destination={destination}", *access)
    return ",".join('"{}"'.format(text.replace('"', '""')) if {*text} & {*',"'} else text for text in fields)


def _kept_variables(*prefixes: str) -> dict[str, str]:
    names = (name for name in os.environ if name in _HOST_VARIABLES or name.startswith(("LC_", *prefixes)))
    return {name: os.environ[name] for name in names}
