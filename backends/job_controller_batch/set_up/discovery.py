"""`init`: looks around on the login node, and suggests settings."""

import posixpath
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import ClassVar

from pydantic import ByteSize, ValidationError

from job_controller.backend import BackendSettings, ControllerError
from job_controller.set_up import Discovery, NotThere, Suggestion
from job_controller_batch.cluster import Cluster
from job_controller_batch.link.transport import LoginRefused
from job_controller_batch.login_node.set_up import survey_site
from job_controller_batch.set_up.login import BatchLogin
from job_controller_batch.settings import NOT_IN_ROOT, BatchSettings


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
            found = _survey(settings)
        except LoginRefused as error:
            if not may_ask:
                raise ControllerError(f"{error} In a terminal, `init` can ask what ssh asks.") from error
            tell(BatchLogin.log_in(settings))
            found = _survey(settings)
        if not any(found[scheduler.submit_program]):
            raise NotThere(
                f"There is no {scheduler.submit_program} on {host}, and no module that brings it. "
                "Name the cluster's login node."
            )
        why = "" if host else f"This machine has {scheduler.submit_program}, so no SSH is needed."
        return [
            *(Suggestion(key, value, why) for key, value in way.items()),
            _programs(found),
            _remote_root(found["scratch"], is_shared=not settings.is_carried),
            *scheduler.suggestions(found),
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


def _survey(settings: BatchSettings) -> dict[str, list[str]]:
    with closing(Cluster(settings, "init")) as cluster:
        return survey_site(cluster.shell, cluster.scheduler.name.lower(), cluster.scheduler.submit_program)


def _programs(found: dict[str, list[str]]) -> Suggestion:
    runtime = next((name for name in ("apptainer", "singularity") if any(found[name])), None)
    comment = f"Containers run with {runtime}." if runtime else "Found neither Apptainer nor Singularity."
    if not any(found["rsync"]):
        comment += " Found no rsync."
    if not (runtime and any(found["rsync"])):
        comment += " If a module brings it, load that in `setup`."
    if not runtime:
        comment += " To run steps without their images, set `container: none`."
    return Suggestion("setup", "".join(found["setup"]) or None, comment)


def _remote_root(records: Sequence[str], *, is_shared: bool) -> Suggestion:
    for room, _, folder in (record.partition(" ") for record in records):
        # In remote_root, "$" would start a variable.
        if folder.isprintable() and "$" not in folder and not NOT_IN_ROOT.search(folder):
            free = (
                f", {ByteSize(int(room) << 10).human_readable(separator=' ')} free"
                if room.isdecimal()
                else ""
            )
            comment = f"Scratch space{free}." + (" The compute nodes must see it too." if is_shared else "")
            return Suggestion("remote_root", posixpath.join(folder, "job-controller"), comment)
    other = "a folder that the compute nodes see too" if is_shared else "another folder"
    comment = f"Found no scratch space. If your home is small, choose {other}."
    return Suggestion("remote_root", "~/.job-controller", comment)
