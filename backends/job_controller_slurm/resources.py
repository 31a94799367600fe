"""What a step asks of Slurm and of its container."""

import ast
import re

from job_controller.backend import ControllerError, JobSpec
from job_controller_slurm.settings import SLURM_NAMES, SLURM_TIME, SlurmSettings

_REPOSITORY = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_NOT_HONOURED = ("kerberos", "voms_proxy", "rucio", "kubernetes_uid")


def sbatch_options(settings: SlurmSettings, spec: JobSpec) -> tuple[str, ...]:
    partition = str(spec.options.get("slurm_partition") or settings.partition or "")
    time = str(spec.options.get("slurm_time") or settings.time or "")
    if partition and not SLURM_NAMES.fullmatch(partition):
        raise ControllerError(f"slurm_partition {partition!r} is not the name of a partition.")
    if time and not SLURM_TIME.fullmatch(time):
        raise ControllerError(
            f"slurm_time {time!r} is no time limit. Write minutes, hours:minutes:seconds or days-hours."
        )
    return tuple(f"--{name}={value}" for name, value in (("partition", partition), ("time", time)) if value)


def cvmfs_repositories(spec: JobSpec) -> list[str]:
    text = spec.options.get("cvmfs_mounts") or "false"
    try:
        names = [] if text == "false" else ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        names = None
    if not isinstance(names, list) or not all(isinstance(n, str) and _REPOSITORY.fullmatch(n) for n in names):
        raise ControllerError(f"cvmfs_mounts {text!r} is no list of repositories, such as ['atlas.cern.ch'].")
    return names


def warnings(spec: JobSpec) -> list[str]:
    return [
        f"`{name}` has no effect on Slurm: the step runs with the cluster account's identity and credentials."
        for name in _NOT_HONOURED
        if spec.options.get(name)
    ]
