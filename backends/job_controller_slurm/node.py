"""On a compute node: all that knows Slurm's variables. It is part of the agent, and runs on Python 3.6."""

import os
import re
from typing import Dict, List, Mapping, Optional, Tuple

from job_controller_agent.files.disks import read_file
from job_controller_agent.node.scheduler import HOST, JobStatus, SchedulerJob, answer_to

_SRUN = ["srun", "--export=ALL", "--chdir=/"]
# Not SLURM_JOBID or a list of nodes, with which an MPI library would look for srun.
_FOR_CONTAINERS = (
    "CPUS_PER_TASK NTASKS RESTART_COUNT CLUSTER_NAME CPUS_ON_NODE GPUS_ON_NODE MEM_PER_NODE MEM_PER_CPU "
    "JOB_ID JOB_NAME JOB_PARTITION JOB_ACCOUNT JOB_QOS JOB_START_TIME JOB_END_TIME"
)


def _seconds(text: str) -> int:
    found = re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", text)
    return sum(int(n) * unit for n, unit in zip(found.groups("0"), (86400, 3600, 60, 1))) if found else 0


class Job(SchedulerJob):
    VARIABLES = ("SLURM_JOB_ID", "SLURM_ARRAY_TASK_ID", "SLURM_RESTART_COUNT", "SLURMD_NODENAME")
    FOR_CONTAINERS = (
        *SchedulerJob.FOR_CONTAINERS,
        *(f"SLURM_{name}" for name in _FOR_CONTAINERS.split()),
        "SLURMD_NODENAME",
    )
    TASK_PROGRAM = "srun"

    def __init__(self, *values: str) -> None:
        self.batch_id, task, restarts, node_name = values
        self.task = int(task) if task else None
        self.restarts, self.node_name = int(restarts or 0), node_name or HOST
        # One task of an array has the id that also stands for all of them.
        self._own_id = f"{os.environ.get('SLURM_ARRAY_JOB_ID')}_{task}" if task else self.batch_id
        for name in [name for name in os.environ if name.startswith("SLURM_ARRAY_")]:
            del os.environ[name]

    @staticmethod
    def share_of_one_step(steps_at_once: int, step_cpus: int) -> Mapping[str, Optional[str]]:
        share: Dict[str, Optional[str]] = {
            name: str(int(os.environ[name]) // steps_at_once)
            for name in ("SLURM_CPUS_ON_NODE", "SLURM_JOB_CPUS_PER_NODE", "SLURM_MEM_PER_NODE")
            if os.environ.get(name, "").isdigit()
        }
        per_task = re.sub(r"(cpu[:=])\d+", rf"\g<1>{step_cpus}", os.environ.get("SLURM_TRES_PER_TASK", ""))
        share["SLURM_CPUS_PER_TASK"] = str(step_cpus) if step_cpus else None
        share["SLURM_TRES_PER_TASK"] = per_task if step_cpus and per_task else None
        # Or srun would start as many tasks as fit the allocation, or take all of its CPUs for one.
        # It reads this older name of SLURM_NTASKS too, and other programs see no difference.
        share.update(SLURM_NPROCS="1", SLURM_EXACT="1")
        share["SRUN_CPUS_PER_TASK"] = share["SLURM_CPUS_PER_TASK"]  # 22.05 reads only this one
        return share

    def variables_of_step(self, job_name: str) -> Dict[str, str]:
        return {"SLURM_JOB_NAME": job_name}  # an array's own name counts its steps

    def was_killed_for_memory(self) -> bool:
        group = re.search(rf"(?m)^0::(.*/job_{self.batch_id})/", os.fsdecode(read_file("/proc/self/cgroup")))
        return bool(
            group and re.search(b"(?m)^oom_kill [1-9]", read_file(f"/sys/fs/cgroup{group[1]}/memory.events"))
        )

    def status(self) -> Optional[JobStatus]:
        text = answer_to("scontrol", "show", "job", self._own_id)
        facts = dict(reversed(re.findall(r"(\w+)=(\S*)", text or "")))
        if text != "" and "JobState" not in facts:
            return None
        return JobStatus(
            is_running=facts.get("JobState") == "RUNNING",
            is_preempted=facts.get("StartTime", "0") <= facts.get("PreemptTime", "") != "None",
            has_timed_out=facts.get("Reason") == "TimeLimit",
            time_limit=_seconds(facts.get("TimeLimit", "")),
            run_seconds=_seconds(facts.get("RunTime", "")),
        )

    def seconds_until_kill(self) -> int:
        found = re.search(r"(?m)^KillWait\s*=\s*(\d+)", answer_to("scontrol", "show", "config") or "")
        return int(found[1]) if found else super().seconds_until_kill()

    def stop_tasks(self) -> None:
        answer_to("scancel", "--signal=TERM", self._own_id)

    def requeue(self) -> bool:
        return answer_to("scontrol", "requeue", self._own_id) is not None

    def task_starter(self, mpi: str) -> List[str]:
        # A site's WaitTime would end all tasks when the first is done. Some releases pass no CPUs on.
        cpus = os.environ.get("SLURM_CPUS_PER_TASK")
        return [
            *_SRUN,
            f"--mpi={mpi}",
            "--kill-on-bad-exit=1",
            "--wait=0",
            *([f"--cpus-per-task={cpus}"] if cpus else []),
        ]

    def node_starter(self) -> List[str]:
        nodes = os.environ.get("SLURM_JOB_NUM_NODES", "1")
        spread = [f"--nodes={nodes}", f"--ntasks={nodes}", "--ntasks-per-node=1"]
        return [] if nodes == "1" else [*_SRUN, "--mpi=none", "--overlap", *spread]

    def task_variables(self) -> Tuple[int, Dict[str, str]]:
        own = {name: value for name, value in os.environ.items() if name.startswith(("SLURM_", "SLURMD_"))}
        own.pop("SLURM_JWT", None)
        return int(own["SLURM_PROCID"]), own
