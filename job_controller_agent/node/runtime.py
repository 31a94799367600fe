"""Calls Apptainer or Singularity."""

import os
from contextlib import suppress
from typing import Callable, Dict, List, NoReturn, Optional, Sequence, Tuple

from job_controller_agent.files.programs import output_of
from job_controller_agent.node.launcher import IN_CONTAINER, complaint_of, has_begun
from job_controller_agent.node.scheduler import HOST
from job_controller_agent.node.step import BatchJob, Problem, Step
from job_controller_agent.node.supervisor import CANNOT_START, Ending
from job_controller_agent.node.unpacking import ImageStore
from job_controller_agent.node.view import Mount
from job_controller_agent.node.view_overlay import why_no_overlay

_PREFIXES = ("APPTAINER", "SINGULARITY")
_NO_UNPACKING = "--no-tmp-sandbox"


def runtime_of(job: BatchJob) -> str:
    if not job.boot.runtime:
        words = (
            f"Neither apptainer nor singularity is on the PATH of {HOST}.",
            job.boot.runtime_problem,
            "If the site needs `module load` first, put that line in the backend's `setup` setting.",
        )
        raise Problem(" ".join(filter(None, words)))
    return job.boot.runtime


def mounts_of_setup() -> List[str]:
    """A note for each."""
    kinds = ("BIND", "BINDPATH", "MOUNT", "HOME", "OVERLAY", "OVERLAYIMAGE")
    names = (f"{prefix}_{kind}" for prefix in _PREFIXES for kind in kinds)
    shared = "so the step shares those folders with other steps."
    return [f"`setup` sets {name}={os.environ[name]}, {shared}" for name in names if os.environ.get(name)]


def site_mounts(step: Step) -> Tuple[List[Mount], List[str]]:
    """Those of `binds` and CVMFS, and notes."""
    mounts, notes = [], []
    for bind in step.job.spec.binds:
        source, target, access = [*bind.split(":"), "", ""][:3]
        mounts.append(Mount(source, target or source, access != "ro"))
    for name in filter(None, step.spec.cvmfs.split(",")):
        if os.path.isdir(f"/cvmfs/{name}/."):
            mounts.append(Mount(f"/cvmfs/{name}", f"/cvmfs/{name}", False))
        else:
            notes.append(
                f"The CVMFS repository {name} is not mounted on {HOST}, so the step runs without it."
            )
    return mounts, notes


def own_mounts(step: Step) -> List[Mount]:
    """Of the step's command, variables and secret files."""
    files = f"{step.folder}/secrets/files"
    secrets = [Mount(files, "/etc/reana/secrets", False)] if os.path.isdir(files) else []
    return [Mount(f"{step.folder}/step", f"{IN_CONTAINER}/step", False), *secrets]


class Runtime:
    def __init__(self, step: Step, scratch: str, is_offline: bool = False) -> None:
        """The container's /tmp and home are in SCRATCH/container."""
        self._step, self._scratch, self._is_offline = step, scratch, is_offline
        self._program = runtime_of(step.job)
        self._image = os.path.expanduser(step.spec.image)
        if not os.path.exists(self._image):
            raise Problem(f"The image {self._image} is not on {HOST}. Check its path, and image_map.")
        status = os.stat(self._image)
        self.image_identity = f"{os.path.realpath(self._image)} {status.st_size} {status.st_mtime_ns}"
        os.makedirs(f"{scratch}/container", exist_ok=True)
        self._may_use_underlay = True

    def start(self, attempt: Callable[[str], Ending], enter: Optional[Callable[[], None]] = None) -> Ending:
        """Calls `attempt` with forms of the image, until one begins. `enter` makes its user namespace."""
        ending = self._start(attempt, enter)
        if not has_begun(ending) and "requires 'enable underlay" in ending.errors:
            self._may_use_underlay = False
            return self._start(attempt, enter)
        return ending

    def _start(self, attempt: Callable[[str], Ending], enter: Optional[Callable[[], None]]) -> Ending:
        store = ImageStore(self._step.job, self._program, self._image, self._scratch)
        unpacked = store.hold()
        for image in filter(None, (unpacked, self._image)):
            ending = attempt(image)
            if self._is_offline and not has_begun(ending) and "network" in ending.errors.lower():
                # Many sites allow no network namespaces.
                self._step.notes.append(
                    f"The step keeps the network of {HOST}: {complaint_of(ending.errors)}"
                )
                self._is_offline = False
                ending = attempt(image)
            if has_begun(ending) or CANNOT_START in ending.errors or self._step.job.stop.is_set:
                return ending
        if unpacked or not os.path.isfile(self._image) or self._starts_alone(enter):
            return ending
        try:
            return attempt(store.unpack())
        except OSError as error:
            return Ending(1, str(error))

    def become(self, image: str, mounts: Sequence[Mount], words: Sequence[str]) -> NoReturn:
        """The words are for the image's sh."""
        os.chdir(self._scratch)
        os.execve(self._program, *self._call(image, mounts, words))

    def _starts_alone(self, enter: Optional[Callable[[], None]]) -> bool:
        """If so, it is not the image file that the runtime cannot mount."""
        import subprocess

        command, variables = self._call(self._image, [], ["-c", ":"])
        quiet = subprocess.DEVNULL
        return not subprocess.call(
            command, env=variables, preexec_fn=enter, stdin=quiet, stdout=quiet, stderr=quiet
        )

    def _has_option(self, option: str) -> bool:
        """Of Singularity's."""
        with suppress(OSError):
            is_apptainer = os.path.basename(os.path.realpath(self._program)) == "apptainer"
            return not is_apptainer and option.encode() in output_of(self._program, "exec", "--help")
        return False

    def _call(
        self, image: str, mounts: Sequence[Mount], words: Sequence[str]
    ) -> Tuple[List[str], Dict[str, str]]:
        spec = self._step.spec
        # The runtime is written in Go, and spends a tenth of its start on collecting garbage.
        variables = {"GOGC": "800", **os.environ}
        # The default binds of $HOME and /tmp would show the step other steps' files.
        command = [self._program, "--quiet", "exec", "--contain", "--cleanenv"]
        command += ["--workdir", f"{self._scratch}/container", "--pwd", "/", *filter(None, [spec.gpu_flag])]
        command += ["--net", "--network", "none"] * self._is_offline
        # A runtime that cannot mount a file would unpack it for this step alone. With no place, it fails.
        # SingularityCE 4 needs that place for its mount too, and has an option instead.
        temporary = self._scratch if os.path.isdir(image) else os.devnull
        if temporary == os.devnull and self._has_option(_NO_UNPACKING):
            command, temporary = [*command, _NO_UNPACKING], self._scratch
        for prefix in _PREFIXES:
            variables[f"{prefix}_TMPDIR"] = temporary
            for name in filter(os.environ.get, self._step.job.scheduler.FOR_CONTAINERS):
                variables[f"{prefix}ENV_{name}"] = os.environ[name]
            # Left in these variables, what `setup` binds could hide the step's own folders.
            for name in (f"{prefix}_BIND", f"{prefix}_BINDPATH"):
                for bind in filter(None, variables.pop(name, "").split(",")):
                    command += ["--bind", bind] * ((bind.split(":") * 2)[1].rstrip("/") != spec.workspace)
        if self._may_use_underlay and os.path.isdir(image) and why_no_overlay(image, "the image"):
            # Apptainer puts its own overlay on an image folder. Not every version looks where that is.
            variables["APPTAINER_UNDERLAY"] = "1"
        command += (word for mount in mounts for word in _option(mount))
        return [*command, image, "/bin/sh", *words], variables


def _option(mount: Mount) -> Tuple[str, str]:
    if set(mount.source + mount.target).isdisjoint(',:"\\'):
        return "--bind", f"{mount.source}:{mount.target}:{'rw' if mount.is_writable else 'ro'}"
    # --bind splits at commas and colons. --mount reads CSV, but older runtimes lack it.
    source, target = (path.replace('"', '""') for path in (mount.source, mount.target))
    return "--mount", f'type=bind,"src={source}","dst={target}"' + ("" if mount.is_writable else ",ro")
