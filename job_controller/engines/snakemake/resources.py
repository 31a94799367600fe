"""Reads a rule's `resources`: Snakemake's standard ones, those of its plugins, and the options of a step."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from job_controller.config.yaml_reader import Node
from job_controller.core.resources import Resources, as_options
from job_controller.engines.interface import Needs
from job_controller.engines.needs import read_needs
from job_controller.errors import errors_at
from job_controller.spellings.snakemake import GPU_GRES, step_options, unquoted, whole_number


def needs_of(
    place: str, image: str, threads: int, resources: Mapping[str, Any], shared: Mapping[str, Any]
) -> Needs:
    """`shared` holds the step options for the whole workflow."""
    given = {name: value for name, value in resources.items() if value not in (None, "")}
    with errors_at(place):
        amounts = _amounts(threads, given)
        own = {name: unquoted(value) for name, value in given.items()} | step_options(given)
    # In a Snakefile, `mpi` usually names the program that starts the ranks, such as srun.
    if not re.fullmatch(r"pmi\w+|none", str(own.get("mpi"))):
        own.pop("mpi", None)
    if "cluster_folders" in own:  # a resource cannot be a list
        own["cluster_folders"] = [*shared.get("cluster_folders", ()), *str(own["cluster_folders"]).split(",")]
    if "continue_from" in own:
        own["continue_from"] = [str(own["continue_from"])]
    node = Node.of({**shared, **own}, place)
    needs = read_needs(node, image, node.value)
    return replace(needs, options={**needs.options, **as_options(amounts)})


def _amounts(threads: int, given: Mapping[str, Any]) -> Resources:
    number = partial(whole_number, given)
    # One thread is Snakemake's default, so it leaves the backend's own default and rules in force.
    cpus = number("cpus_per_task") or (threads if threads > 1 else 0)
    if gres := GPU_GRES.fullmatch(str(given.get("gres", ""))):
        gpu_type, gpus = gres["model"], int(gres["count"] or 1)
    else:
        gpu_type = given.get("gpu_model")
        names = [name for name in ("gpu", "gpus", "nvidia_gpu") if name in given]
        total = number(names[0]) if names else int(bool(gpu_type))
        gpus = -(-total // max(number("nodes"), 1))  # for each node, rounded up
    return Resources(
        cpus=cpus,
        memory_mib=number("mem_mb_per_cpu") * max(cpus, 1) or number("mem_mb"),
        seconds=number("runtime") * 60,
        gpus=gpus,
        gpu_type=str(gpu_type or "") if gpus else "",
        disk_mib=number("disk_mb"),
        nodes=number("nodes"),
        tasks=number("tasks"),
    )
