"""Reads a rule's `resources`: Snakemake's standard ones, those of its Slurm plugin, and REANA's."""

import re
import shlex
from collections.abc import Mapping
from typing import Any

from job_controller.config.yaml_reader import Node
from job_controller.engines.interface import Needs
from job_controller.engines.needs import OPTION_KEYS, read_needs
from job_controller.engines.resources import resource_options
from job_controller.errors import ControllerError

_RENAMED = {
    "constraint": "slurm_constraint",
    "qos": "slurm_qos",
    "nodes": "slurm_nodes",
    "tasks": "slurm_tasks",
}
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
_GPU_GRES = re.compile(r"gpu(?::(?P<model>[\w.]*[A-Za-z][\w.]*))?(?::(?P<count>\d+))?")


def needs_of(
    place: str, image: str, threads: int, resources: Mapping[str, Any], shared: Mapping[str, Any]
) -> Needs:
    """`shared` holds the step options for the whole workflow. An option by its own name wins."""
    given = {name: value for name, value in resources.items() if value not in (None, "")}
    own = {name: _unquoted(value) for name, value in given.items() if name in OPTION_KEYS}
    try:
        derived = {**_amounts(threads, given), **_for_slurm(given)}
    except ValueError as error:
        raise ControllerError(f"{place}: {error}") from None
    # A request that was derived could exceed a limit that was given.
    for kind in ("kubernetes_cpu_", "kubernetes_memory_"):
        if any(name.startswith(kind) for name in own):
            derived = {name: value for name, value in derived.items() if not name.startswith(kind)}
    own.pop("slurm_options", None)
    # In a Snakefile, `mpi` usually names the program that starts the ranks, such as srun.
    if not re.fullmatch(r"pmi\w+|none", str(own.get("mpi"))):
        own.pop("mpi", None)
    if "cluster_folders" in own:  # a resource cannot be a list
        own["cluster_folders"] = [*shared.get("cluster_folders", ()), *str(own["cluster_folders"]).split(",")]
    node = Node.of({**shared, **derived, **own}, place)
    return read_needs(node, image, node.value)


def _amounts(threads: int, given: Mapping[str, Any]) -> dict[str, Any]:
    # One thread is Snakemake's default, so it leaves the backend's own default and rules in force.
    cpus = _number(given, "cpus_per_task") or (threads if threads > 1 else 0)
    options = resource_options(
        cpus=cpus,
        memory=_number(given, "mem_mb_per_cpu") * max(cpus, 1) or _number(given, "mem_mb"),
        time=_number(given, "runtime") * 60,
        gpus=_gpus(given),
        disk=_number(given, "disk_mb"),
    )
    for resource, replaced in (("mem_mb_per_cpu", "slurm_memory"), ("cpus_per_gpu", "slurm_cpus")):
        if resource in given:
            options.pop(replaced, None)
    return options


def _gpus(given: Mapping[str, Any]) -> int | str:
    if gres := _GPU_GRES.fullmatch(str(given.get("gres", ""))):
        model, count = gres["model"], int(gres["count"] or 1)
    else:
        model = given.get("gpu_model")
        names = [name for name in ("gpu", "gpus", "nvidia_gpu") if name in given]
        total = _number(given, names[0]) if names else int(bool(model))
        count = -(-total // max(_number(given, "nodes"), 1))  # for each node, rounded up
    return f"{model}:{count}" if model and count else count


def _for_slurm(given: Mapping[str, Any]) -> dict[str, Any]:
    if named := [name for name in _OTHER_CLUSTER if name in given]:
        raise ValueError(
            f"The resource {named[0]} is not supported. Make each cluster a backend in the config, "
            "and choose one with the resource compute_backend."
        )
    options = {option: _unquoted(given[name]) for name, option in _RENAMED.items() if name in given}
    if not _number(given, "tasks"):  # for the Slurm plugin, 0 or less means "leave it to Slurm"
        options.pop("slurm_tasks", None)
    flags = [f"{flag}={_number(given, name)}" for name, flag in _AS_FLAGS.items() if name in given]
    if "gres" in given and not _GPU_GRES.fullmatch(str(given["gres"])):
        flags.append(f"--gres={given['gres']}")
    for name in ("slurm_extra", "slurm_options"):
        flags += sbatch_flags(str(given.get(name, "")))
    return {**options, "slurm_options": flags} if flags else options


def sbatch_flags(text: str) -> list[str]:
    """A piece of an sbatch command line, with each option as `--name` or `--name=value`."""
    try:
        words = shlex.split(_unquoted(text))
    except ValueError:
        raise ValueError(f"slurm_extra has a quote that is not closed: {text}") from None
    flags: list[str] = []
    for word in words:
        if word.startswith("--"):
            flags.append(word)
        elif word[:2] in _SHORT_FLAGS:
            flags.append(_SHORT_FLAGS[word[:2]] + (f"={word[2:]}" if word[2:] else ""))
        elif flags and "=" not in flags[-1] and not word.startswith("-"):
            flags[-1] += f"={word}"
        else:
            raise ValueError(f"slurm_extra: {word!r} is not understood. Write each option as --name=value.")
    return flags


def _unquoted(value: Any) -> Any:
    """Profiles are read as Python, so people put a second pair of quotes around their text."""
    quoted = re.fullmatch(r"""'([^']*)'|"([^"]*)\"""", value) if isinstance(value, str) else None
    return (quoted[1] or quoted[2] or "") if quoted else value


def _number(given: Mapping[str, Any], name: str) -> int:
    text = str(given.get(name, 0))
    if not re.fullmatch(r"-?[0-9]{1,12}", text):
        raise ValueError(f"The resource {name} is {text!r}. Give a whole number.")
    return max(int(text), 0)
