"""What the node needs to know of a scheduler. Each has a module `node`, with a subclass called `Job`."""

import os
from typing import ClassVar, Dict, List, Mapping, NamedTuple, Optional, Tuple, Type

HOST = os.uname().nodename


class JobStatus(NamedTuple):
    is_running: bool = False
    """The scheduler has not begun to end it."""
    is_preempted: bool = False
    has_timed_out: bool = False
    time_limit: int = 0
    run_seconds: Optional[int] = None


class SchedulerJob:
    TASK_PROGRAM: ClassVar[str] = ""
    VARIABLES: ClassVar[Tuple[str, ...]]
    """Their values are read before `setup` can change them, and given to the constructor."""
    FOR_CONTAINERS: ClassVar[Tuple[str, ...]] = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
    """The variables by which a step in a container knows what it was given."""

    batch_id: str
    task: Optional[int] = None
    """Its number within an array."""
    restarts = 0
    node_name = HOST

    def __init__(self, *values: str) -> None:
        """It also drops the variables by which a program would take itself for one of an array."""
        self.batch_id = values[0]

    @staticmethod
    def share_of_one_step(steps_at_once: int, step_cpus: int) -> Mapping[str, Optional[str]]:
        """The variables to change or unset in an allocation that is so many times the size of a step."""
        return {}

    def variables_of_step(self, job_name: str) -> Dict[str, str]:
        """As they would be in a job of its own."""
        return {}

    def was_killed_for_memory(self) -> bool:
        """If that shows before the scheduler says so."""
        return False

    def status(self) -> Optional[JobStatus]:
        """None if the scheduler does not answer."""
        return JobStatus()

    def seconds_until_kill(self) -> int:
        """From the SIGTERM with which the scheduler ends a job."""
        return 30

    def stop_tasks(self) -> None:
        """Has those of TASK_PROGRAM sent a SIGTERM."""

    def requeue(self) -> bool:
        """Whether the job will start again."""
        return False

    def task_starter(self, mpi: str) -> List[str]:
        """Runs the command that follows once for each task. Only a scheduler that offers `mpi` is asked."""
        raise NotImplementedError

    def node_starter(self) -> List[str]:
        """Runs the command that follows once on each node. Empty if the job has only this one."""
        return []

    def task_variables(self) -> Tuple[int, Dict[str, str]]:
        """In a task: its number, and the variables by which it knows its place."""
        raise NotImplementedError


def answer_to(*command: str) -> Optional[str]:
    """None if it fails. Empty if the node has no such program."""
    import subprocess

    try:
        return os.fsdecode(subprocess.check_output(command, stdin=subprocess.DEVNULL, timeout=10))
    except FileNotFoundError:
        return ""
    except (OSError, subprocess.SubprocessError):
        return None


def job_class(module: str) -> Type[SchedulerJob]:
    found: Type[SchedulerJob] = __import__(module, fromlist=["Job"]).Job
    return found
