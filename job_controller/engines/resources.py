"""Turns what a workflow language says that a step needs into the options of each backend."""

import math
from typing import Any


def resource_options(
    *, cpus: float = 0, memory: float = 0, time: float = 0, gpus: int | str = 0, disk: float = 0
) -> dict[str, Any]:
    """`memory` and `disk` are in MiB, `time` in seconds. `gpus` is a number or `type:number`.

    Amounts are rounded up, and 0 asks for nothing. A backend passes over the options of the others.
    """
    options: dict[str, Any] = {}
    if cpus > 0:
        options["slurm_cpus"] = math.ceil(cpus)
        options["kubernetes_cpu_request"] = f"{math.ceil(cpus * 1000)}m" if cpus % 1 else str(int(cpus))
        options["htcondor_request_cpus"] = str(math.ceil(cpus))
    if memory > 0:
        options["slurm_memory"] = options["htcondor_request_memory"] = f"{math.ceil(memory)}M"
        # Both, since a default for either one could conflict with the other.
        options["kubernetes_memory_request"] = options["kubernetes_memory_limit"] = f"{math.ceil(memory)}Mi"
    if time > 0:
        options["slurm_time"] = str(math.ceil(time / 60))
        options["kubernetes_job_timeout"] = math.ceil(time)
        options["htcondor_max_runtime"] = str(math.ceil(time))
    if gpus:
        options["slurm_gpus"] = options["htcondor_request_gpus"] = str(gpus)
    if disk > 0:
        # Slurm's --tmp is left out: a site that does not declare its nodes' disks refuses every such job.
        options["htcondor_request_disk"] = f"{math.ceil(disk)}M"
    return options
