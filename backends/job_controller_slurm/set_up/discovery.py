"""`init`: looks around on the login node, and suggests settings."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path

from pydantic import ByteSize, ValidationError

from job_controller.backend import ControllerError
from job_controller.set_up import Discovery, Suggestion
from job_controller_slurm.cluster import Cluster
from job_controller_slurm.options import NAMES
from job_controller_slurm.remote.transport import LoginRefused
from job_controller_slurm.set_up.calls import call
from job_controller_slurm.set_up.login import SlurmLogin
from job_controller_slurm.settings import NOT_IN_ROOT, SlurmSettings

_MOST_LISTED = 12


class SlurmDiscovery(Discovery):
    @classmethod
    def discover(
        cls, host: str, ssh_config: Path | None, tell: Callable[[str], None], *, may_ask: bool
    ) -> Sequence[Suggestion]:
        try:
            # A session with any `setup` is given the `module` command, even if only login shells have it.
            settings = SlurmSettings(type="slurm", host=host, ssh_config=ssh_config, setup=":")
        except ValidationError:
            raise ControllerError(
                f"{host!r} is no host. Write it as name, user@name or user@name:port."
            ) from None
        try:
            found = _survey(settings)
        except LoginRefused as error:
            if not may_ask:
                raise ControllerError(f"{error} In a terminal, `init` can ask what ssh asks.") from error
            tell(SlurmLogin.log_in(settings))
            found = _survey(settings)
        if not any(found["sbatch"]):
            raise ControllerError(
                f"There is no sbatch on {host}, and no module that brings it. Name the cluster's login node."
            )
        return [
            Suggestion("host", host),
            *([Suggestion("ssh_config", str(ssh_config))] if ssh_config else []),
            _programs(found),
            _remote_root(found["scratch"]),
            _partition("".join(found["partitions"])),
            *_account("".join(found["accounts"]), "".join(found["default_account"])),
        ]


def _survey(settings: SlurmSettings) -> dict[str, list[str]]:
    found = defaultdict(list)
    with closing(Cluster(settings, "init")) as cluster:
        for record in call(cluster, "look around", "survey_site"):
            key, _, value = record.partition("=")
            found[key].append(value)
    return found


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


def _remote_root(records: Sequence[str]) -> Suggestion:
    for room, _, folder in (record.partition(" ") for record in records):
        # In remote_root, "$" would start a variable.
        if folder.isprintable() and "$" not in folder and not NOT_IN_ROOT.search(folder):
            free = (
                f", {ByteSize(int(room) << 10).human_readable(separator=' ')} free"
                if room.isdecimal()
                else ""
            )
            comment = f"Scratch space{free}. The compute nodes must see it too."
            return Suggestion("remote_root", posixpath.join(folder, "job-controller"), comment)
    comment = "Found no scratch space. If your home is small, choose a folder that the compute nodes see too."
    return Suggestion("remote_root", "~/.job-controller", comment)


def _partition(sinfo: str) -> Suggestion:
    rows = re.findall(r"^([^|*\s]+)(\*?)\|up\|([\w:/-]+)\|$", sinfo, re.MULTILINE)
    rows = sorted((row for row in rows if NAMES.fullmatch(row[0])), key=lambda row: not row[1])
    if not rows:
        return Suggestion("partition", None, "sinfo shows no partition that is up, so Slurm will choose.")
    listed = _listed([f"{name} ({limit})" for name, _, limit in rows])
    return Suggestion("partition", rows[0][0], f"Partitions, with their time limits: {listed}.")


def _account(associations: str, default: str) -> Iterator[Suggestion]:
    accounts, defaults = (
        re.findall(r"^(\w[\w.+@-]*)\|$", text, re.M | re.A) for text in (associations, default)
    )
    if accounts:
        yield Suggestion("account", (defaults or accounts)[0], f"Your accounts: {_listed(accounts)}.")


def _listed(names: Sequence[str]) -> str:
    names = list(dict.fromkeys(names))
    more = f" and {len(names) - _MOST_LISTED} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(names[:_MOST_LISTED]) + more
