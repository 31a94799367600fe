"""A Snakemake rule's resources as its Slurm plugin spells them."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from job_controller.errors import ControllerError

_AS_FLAGS = {
    "mem_mb_per_cpu": "--mem-per-cpu",
    "cpus_per_gpu": "--cpus-per-gpu",
    "tasks_per_node": "--ntasks-per-node",
    "tasks_per_gpu": "--ntasks-per-gpu",
}
_SHORT_FLAGS = {
    "-A": "--account",
    "-C": "--constraint",
    "-G": "--gpus",
    "-L": "--licenses",
    "-N": "--nodes",
    "-c": "--cpus-per-task",
    "-n": "--ntasks",
    "-p": "--partition",
    "-q": "--qos",
    "-t": "--time",
    "-w": "--nodelist",
    "-x": "--exclude",
}
_OTHER_CLUSTER = ("cluster", "clusters", "slurm_cluster")
GPU_GRES = re.compile(r"gpu(?::(?P<model>[\w.]*[A-Za-z][\w.]*))?(?::(?P<count>\d{1,12}))?")


def step_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """For those that mean something to Slurm alone."""
    if named := [name for name in _OTHER_CLUSTER if name in given]:
        raise ControllerError(
            f"The resource {named[0]} is not supported. Make each cluster a backend in the config, "
            "and choose one with the resource compute_backend."
        )
    options = {
        f"slurm_{name}": unquoted(given.get(f"slurm_{name}", given[name]))
        for name in ("constraint", "qos")
        if name in given
    }
    flags = [f"{flag}={whole_number(given, name)}" for name, flag in _AS_FLAGS.items() if name in given]
    if "gres" in given and not GPU_GRES.fullmatch(str(given["gres"])):
        flags.append(f"--gres={given['gres']}")
    for name in ("slurm_extra", "slurm_options"):
        flags += _sbatch_flags(str(given.get(name, "")))
    return {**options, "slurm_options": flags or None}


def _sbatch_flags(text: str) -> list[str]:
    """A piece of an sbatch command line, with each option as `--name` or `--name=value`."""
    try:
        words = shlex.split(unquoted(text))
    except ValueError:
        raise ControllerError(f"slurm_extra has a quote that is not closed: {text}") from None
    flags: list[str] = []
    for word in words:
        if word.startswith("--"):
            flags.append(word)
        elif word[:2] in _SHORT_FLAGS:
            flags.append(_SHORT_FLAGS[word[:2]] + (f"={word[2:]}" if word[2:] else ""))
        elif flags and "=" not in flags[-1] and not word.startswith("-"):
            flags[-1] += f"={word}"
        else:
            raise ControllerError(
                f"slurm_extra: {word!r} is not understood. Write each option as --name=value."
            )
    return flags


def unquoted(value: Any) -> Any:
    """Profiles are read as Python, so people put a second pair of quotes around their text."""
    quoted = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value) if isinstance(value, str) else None
    return (quoted[1] or quoted[2] or "") if quoted else value


def whole_number(given: Mapping[str, Any], name: str) -> int:
    text = str(given.get(name, 0))
    if not re.fullmatch(r"-?[0-9]{1,12}", text):
        raise ControllerError(f"The resource {name} is {text!r}. Give a whole number.")
    return max(int(text), 0)
