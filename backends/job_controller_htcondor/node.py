"""On a compute node: all that knows HTCondor's variables. It is part of the agent, and runs on Python 3.6."""

import os
import re
from typing import Mapping, Optional

from job_controller_agent.files.disks import read_file
from job_controller_agent.node.scheduler import JobStatus, SchedulerJob

# HTCondor sets these to the job's number of CPUs.
_THREADS = (
    *("CUBACORES", "GOMAXPROCS", "OMP_THREAD_LIMIT", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
    *(f"{name}_NUM_THREADS" for name in ("JULIA", "MKL", "NUMEXPR", "OMP", "OPENBLAS", "TF")),
    "TF_LOOP_PARALLEL_ITERATIONS",
)


class Job(SchedulerJob):
    VARIABLES = ("_CONDOR_JOB_AD",)
    FOR_CONTAINERS = (*SchedulerJob.FOR_CONTAINERS, *_THREADS)

    def __init__(self, *values: str) -> None:
        text = os.fsdecode(read_file(values[0])).lower()
        ad = {name: int(value) for name, value in re.findall(r"(?m)^(\w+) = (\d+)$", text)}
        self.batch_id = f"{ad['clusterid']}.{ad['procid']}"
        self.task = ad["procid"] if ad.get("jobcontrollertasks", 1) > 1 else None
        # The schedd counts this before each start. NumJobStarts may miss one if the submit host crashes.
        self.restarts = ad.get("numshadowstarts", 1) - 1
        self._time_limit = ad.get("maxruntime", 0)

    def status(self) -> JobStatus:
        return JobStatus(time_limit=self._time_limit)

    @staticmethod
    def share_of_one_step(steps_at_once: int, step_cpus: int) -> Mapping[str, Optional[str]]:
        return {name: str(step_cpus or 1) for name in _THREADS if os.environ.get(name)}
