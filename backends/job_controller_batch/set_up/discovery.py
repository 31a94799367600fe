"""`init`: looks around on the login node, and suggests settings."""

import posixpath
import re
import shutil
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import ClassVar

from pydantic import ValidationError

from job_controller.backend import BackendSettings, ControllerError
from job_controller.set_up import Discovery, NotThere, Suggestion
from job_controller.toolkit import in_bytes
from job_controller_agent.login.programs import run_command
from job_controller_agent.login.site import describe_site
from job_controller_agent.login.trial import scratch_folders
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.set_up.login import BatchLogin
from job_controller_batch.settings import NOT_IN_ROOT, BatchSettings

_RUNTIMES = ("apptainer", "singularity")
_MOST_MODULES_TRIED = 8
_SURVEY_SECONDS = 20


class BatchDiscovery(Discovery):
    settings_type: ClassVar[type[BackendSettings]]

    @classmethod
    def discover(
        cls, host: str, ssh_config: Path | None, tell: Callable[[str], None], *, may_ask: bool
    ) -> Sequence[Suggestion]:
        way = {"host": host} if host else {"transport": "local"}
        if ssh_config:
            way["ssh_config"] = str(ssh_config)
        settings = cls._first_settings(way)
        scheduler = settings.scheduler
        if not host and not shutil.which(scheduler.submit_program):
            raise NotThere(
                f"There is no {scheduler.submit_program} on this machine's PATH. Name the cluster's login "
                "node, as in `job-controller init me@login.example.org`."
            )
        try:
            setup = _find_setup(settings)
        except LoginRefused as error:
            if not may_ask:
                raise ControllerError(f"{error} In a terminal, `init` can ask what ssh asks.") from error
            tell(BatchLogin.log_in(settings))
            setup = _find_setup(settings)
        with closing(Cluster(settings.model_copy(update={"setup": setup or ":"}), "init")) as cluster:
            programs = cluster.call(describe_site, (scheduler.submit_program, "rsync", *_RUNTIMES)).programs
            if not programs[scheduler.submit_program]:
                raise NotThere(
                    f"There is no {scheduler.submit_program} on {host}, and no module that brings it. "
                    "Name the cluster's login node."
                )
            why = "" if host else f"This machine has {scheduler.submit_program}, so no SSH is needed."
            return [
                *(Suggestion(key, value, why) for key, value in way.items()),
                _programs(programs, setup),
                _remote_root(cluster.call(scratch_folders), is_shared=not settings.is_carried),
                *scheduler.suggestions(cluster.client.user, partial(_output_of, cluster)),
            ]

    @classmethod
    def _first_settings(cls, way: dict[str, str]) -> BatchSettings:
        if "host" not in way and "ssh_config" in way:
            raise ControllerError("--ssh-config needs a host. Name the cluster's login node too.")
        try:
            # A session with any `setup` is given the `module` command, even if only login shells have it.
            settings = cls.settings_type.model_validate({"type": "unsaved", "setup": ":", **way})
        except ValidationError:
            cure = "Write it as name, user@name or user@name:port."
            raise ControllerError(f"{way['host']!r} is no host. {cure}") from None
        assert isinstance(settings, BatchSettings)
        return settings


def _output_of(cluster: Cluster, *command: str) -> str:
    return cluster.call(run_command, command, _SURVEY_SECONDS).output


def _find_setup(settings: BatchSettings) -> str:
    """The modules that bring the programs which are missing."""
    scheduler, lines = settings.scheduler, list[str]()
    wanted = {
        (scheduler.name.lower(),): (scheduler.submit_program,),
        ("rsync",): ("rsync",),
        _RUNTIMES: _RUNTIMES,
    }
    with closing(Cluster(settings, "init")) as cluster:

        def output_of(*more: str) -> str:
            # As scripts/environment.sh's take_environment_back does.
            script = "; ".join(
                ['eval "$JOB_CONTROLLER_SET_ASIDE"', *(f"{line} >&2" for line in lines), *more]
            )
            return cluster.client.run(["bash", "--norc", "-O", "extglob", "-c", script]).output

        for usual, programs in wanted.items():
            look = f"type -P {' '.join(programs)}"
            if output_of(look):
                continue
            pattern = rf"(?aim)^(?:[\w-]+/)?(?:{'|'.join(usual)})[\w./+-]*"
            names = {name.rstrip("/") for name in re.findall(pattern, output_of("module -t avail 2>&1"))}
            newest = sorted(names, key=lambda name: [*map(int, re.findall("[0-9]+", name))], reverse=True)
            # With no version, a module means the site's default, which stays valid longest.
            for name in (*usual, *newest[:_MOST_MODULES_TRIED]):
                if not name.startswith("-") and output_of(f"module load {name} >&2 && {look}"):
                    lines.append(f"module load {name}")
                    break
    return "; ".join(lines)


def _programs(found: Mapping[str, str], setup: str) -> Suggestion:
    runtime = next((name for name in _RUNTIMES if found[name]), None)
    comment = f"Containers run with {runtime}." if runtime else "Found neither Apptainer nor Singularity."
    if not found["rsync"]:
        comment += " Found no rsync."
    if not (runtime and found["rsync"]):
        comment += " If a module brings it, load that in `setup`."
    if not runtime:
        comment += " To run steps without their images, set `container: none`."
    return Suggestion("setup", setup or None, comment)


def _remote_root(folders: Sequence[tuple[str, int | None]], *, is_shared: bool) -> Suggestion:
    for folder, room in folders:
        # In remote_root, "$" would start a variable.
        if folder.isprintable() and "$" not in folder and not NOT_IN_ROOT.search(folder):
            free = "" if room is None else f", {in_bytes(room)} free"
            comment = f"Scratch space{free}." + (" The compute nodes must see it too." if is_shared else "")
            return Suggestion("remote_root", posixpath.join(folder, "job-controller"), comment)
    other = "a folder that the compute nodes see too" if is_shared else "another folder"
    comment = f"Found no scratch space. If your home is small, choose {other}."
    return Suggestion("remote_root", "~/.job-controller", comment)
